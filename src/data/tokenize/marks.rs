//! Numbered marks that are put into a chat, to see where its parts come out in the rendered text.

pub struct Marks {
    /// A mark is a number between two delimiters. It is ASCII, which no template escapes.
    delimiter: String,
}

impl Marks {
    /// Returns marks that `text` does not hold.
    pub fn unlike(text: &str) -> Marks {
        const STEM: &str = "qzmark";
        let mut number = 0_u64;
        while text.contains(&format!("{STEM}{number:x}j")) {
            // The step depends on the whole text, so no text can hold all the candidates in turn.
            number = number
                .wrapping_mul(31)
                .wrapping_add(1 + u64::from(crc32c::crc32c(text.as_bytes())));
        }
        Marks { delimiter: format!("{STEM}{number:x}j") }
    }

    /// Returns where a mark goes in a turn's content. That is at the end, but before any whitespace
    /// that a template may trim and any closing tag that it may test for.
    pub fn place_in(content: &str) -> usize {
        let content = content.trim_end();
        let is_tag =
            |name: &str| name.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_');
        match content.strip_suffix('>').and_then(|open| open.rsplit_once("</")) {
            Some((before, name)) if is_tag(name) && name != "think" => before.len(),
            _ => content.len(),
        }
    }

    pub fn numbered(&self, number: usize) -> String {
        format!("{0}{number}{0}", self.delimiter)
    }

    /// Splits a rendered text into the segments between its marks, and the marks' numbers.
    pub fn split<'a>(&self, text: &'a str) -> (Vec<&'a str>, Vec<usize>) {
        let pieces = text.split(&self.delimiter);
        let numbers =
            pieces.clone().skip(1).step_by(2).map(|number| number.parse().unwrap_or(usize::MAX));
        (pieces.step_by(2).collect(), numbers.collect())
    }
}
