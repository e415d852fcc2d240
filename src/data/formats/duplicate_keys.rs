//! Finds a key that a JSON object has twice. A parser keeps the last value without a word.

/// Returns the first repeated key in a JSON text, as it is written there.
pub fn find(json: &[u8]) -> Option<&[u8]> {
    // The keys of all open objects are on one stack, and `starts` tells where each object's begin.
    let mut keys = Vec::<&[u8]>::new();
    let mut starts = Vec::new();
    let mut last_string = &json[..0];
    let mut rest = json;
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'"' => {
                let length = string_length(rest)?;
                (last_string, rest) = (&rest[..length], &rest[length + 1..]);
            }
            b':' => keys.push(last_string),
            b'{' => starts.push(keys.len()),
            b'}' => {
                let start = starts.pop()?;
                keys[start..].sort_unstable();
                if let Some(pair) = keys[start..].windows(2).find(|pair| pair[0] == pair[1]) {
                    return Some(pair[0]);
                }
                keys.truncate(start);
            }
            _ => {}
        }
    }
    None
}

/// Returns the offset of the quotation mark that closes a string.
fn string_length(string: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'"', b'\\', string.get(at..)?)?;
        if string[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}
