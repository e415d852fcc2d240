//! Matches text in any letter case. SQLite's own `LIKE` and `NOCASE` fold only ASCII letters.

/// Returns a `GLOB` pattern that matches exactly this text, in any letter case.
pub(super) fn any_case(text: &str) -> String {
    let pattern = |c: char| {
        // A letter whose other case is several letters, such as ß, matches only itself.
        let single = |case: String| Some(case).filter(|case| case.chars().count() == 1);
        let upper = single(c.to_uppercase().collect()).unwrap_or_default();
        let lower = single(c.to_lowercase().collect()).unwrap_or_default();
        if upper != lower || "*?[".contains(c) {
            format!("[{c}{upper}{lower}]")
        } else {
            c.to_string()
        }
    };
    text.chars().map(pattern).collect()
}
