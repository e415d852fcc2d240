//! Reads the session that `modelscope login` stores, in a pickled cookie jar of `requests`.
//!
//! Nothing of the pickle is run or built. Only its strings and integers are listed, in order, and
//! each attribute of a cookie is then its name followed by its value.

pub const SESSION_COOKIE: &str = "m_session_id";

#[derive(Clone, Copy, PartialEq)]
enum Item<'a> {
    Text(&'a [u8]),
    Integer(i64),
    Other,
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    rest.split_off(..count)
}

fn unsigned(rest: &mut &[u8], bytes: usize) -> Option<usize> {
    Some(take(rest, bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

/// Reads a run of bytes that follows its own length, which is `width` bytes long.
fn counted<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let count = unsigned(rest, width)?;
    take(rest, count)
}

/// Lists the values of a pickle of protocol 4 or 5. Each opcode has the name that `pickletools`
/// gives it.
fn items(mut rest: &[u8]) -> Option<Vec<Item<'_>>> {
    const PROTO: u8 = 0x80;
    const LONG1: u8 = 0x8a;
    const SHORT_BINUNICODE: u8 = 0x8c;
    const MEMOIZE: u8 = 0x94;
    const FRAME: u8 = 0x95;
    const STOP: u8 = b'.';
    const BININT: u8 = b'J';
    const BININT1: u8 = b'K';
    const BININT2: u8 = b'M';
    const BINUNICODE: u8 = b'X';
    const BINGET: u8 = b'h';
    const LONG_BINGET: u8 = b'j';
    let (mut items, mut memo) = (Vec::new(), Vec::new());
    let rest = &mut rest;
    loop {
        let item = match take(rest, 1)?[0] {
            STOP => return Some(items),
            opcode @ (PROTO | FRAME) => {
                take(rest, if opcode == PROTO { 1 } else { 8 })?;
                continue;
            }
            MEMOIZE => {
                memo.push(*items.last()?);
                continue;
            }
            SHORT_BINUNICODE => Item::Text(counted(rest, 1)?),
            BINUNICODE => Item::Text(counted(rest, 4)?),
            BININT => Item::Integer(unsigned(rest, 4)? as i64),
            BININT1 => Item::Integer(unsigned(rest, 1)? as i64),
            BININT2 => Item::Integer(unsigned(rest, 2)? as i64),
            LONG1 => counted(rest, 1).map(|_| Item::Other)?,
            BINGET => *memo.get(unsigned(rest, 1)?)?,
            LONG_BINGET => *memo.get(unsigned(rest, 4)?)?,
            // A cookie jar's other opcodes take no argument.
            _ => Item::Other,
        };
        items.push(item);
    }
}

/// Returns the session cookie's value, unless it has expired.
pub fn session(pickle: &[u8]) -> Option<String> {
    let items = items(pickle)?;
    let text = |text: &'static str| Item::Text(text.as_bytes());
    let start = items.windows(2).position(|pair| pair == [text("name"), text(SESSION_COOKIE)])?;
    let attribute =
        |name| items[start..].windows(2).find(|pair| pair[0] == text(name)).map(|pair| pair[1]);
    match (attribute("value")?, attribute("expires")?) {
        (_, Item::Integer(expiry)) if expiry <= jiff::Timestamp::now().as_second() => None,
        (Item::Text(value), _) => String::from_utf8(value.to_vec()).ok(),
        _ => None,
    }
}
