//! Matches a template's markers in generated text. White space does not count, since a model may space
//! a marker otherwise than its template does.

#[derive(Debug, PartialEq)]
pub enum Match<'t> {
    /// The text starts with the marker, which this text follows.
    Whole(&'t str),
    /// The text ends before it can be told.
    Partial,
    No,
}

pub fn strip<'t>(mut text: &'t str, marker: &str) -> Match<'t> {
    for wanted in marker.chars().filter(|c| !c.is_whitespace()) {
        let mut rest = text.trim_start().chars();
        match rest.next() {
            Some(found) if found == wanted => text = rest.as_str(),
            Some(_) => return Match::No,
            None => return Match::Partial,
        }
    }
    Match::Whole(text)
}

pub fn after<'t>(text: &'t str, marker: &str) -> Option<&'t str> {
    if let Match::Whole(rest) = strip(text, marker) { Some(rest) } else { None }
}

/// Returns the first place at which `matcher` says anything but no, and what it says. White space before
/// a marker belongs to it, so a text's trailing white space is a partial match.
pub fn find<'t>(text: &'t str, matcher: impl Fn(&'t str) -> Match<'t>) -> (usize, Match<'t>) {
    let mut follows_space = false;
    for (at, c) in text.char_indices() {
        if !std::mem::replace(&mut follows_space, c.is_whitespace()) {
            match matcher(&text[at..]) {
                Match::No => {}
                found => return (at, found),
            }
        }
    }
    (text.len(), Match::No)
}
