//! Splits a shell script into commands and words, without running anything.
//!
//! It expands the script's own variables, and simple arithmetic on them. A crate such as
//! `shlex` cannot serve, because it forgets which `$` was quoted and where a command ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::msg;
use crate::util::i18n::Message;

pub type Variables = BTreeMap<String, String>;

/// In a word, this sign stands before whatever only a running shell could expand.
pub const UNEXPANDED: char = '\0';

/// Each line of a script could otherwise double the length of a variable.
const MAX_EXPANDED_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 100;
const MAX_DIGITS: usize = 18;

static EXPANSION: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\$\(\((?<arithmetic>[^()]*)\)\)",
        r"\$\(expr (?<expr>[^()]*)\)",
        r"\$\{(?<braced>[A-Za-z0-9_]+)(?::?-(?<fallback>[^}$]*))?\}",
        r"\$(?<bare>[A-Za-z0-9_]+)",
        r"\$\([^)]*\)*|\$\{[^}]*\}?|\$[@*]|`[^`]*`?",
    ];
    Regex::new(&format!("^(?:{})", forms.join("|"))).expect("a valid pattern")
});

/// Splits a word such as `NAME=value`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    let end = word.bytes().take(MAX_NAME_BYTES).position(|byte| byte == b'=')?;
    let name = &word[..end];
    let is_name = end > 0 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, &word[end + 1..]))
}

/// Undoes what copying does to a script: Markdown's fences, CRLF, and spaces after a backslash.
pub fn tidied(text: &str) -> String {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("```"))
        .map(|line| if line.trim_end().ends_with('\\') { line.trim_end() } else { line });
    Vec::from_iter(lines).join("\n")
}

pub struct Shell<'a> {
    rest: &'a str,
    variables: Variables,
    exported: BTreeSet<String>,
    expanded_bytes: usize,
}

impl<'a> Shell<'a> {
    pub fn new(script: &'a str) -> Self {
        let (variables, exported) = (Variables::new(), BTreeSet::new());
        Shell { rest: script, variables, exported, expanded_bytes: 0 }
    }

    /// Returns the variables that the latest command would inherit.
    pub fn environment(&self) -> Variables {
        let mut variables = self.variables.clone();
        variables.retain(|name, _| self.exported.contains(name));
        variables
    }

    /// Returns the words of the next command, which may begin with assignments.
    pub fn next_command(&mut self) -> Result<Option<Vec<String>>, Message> {
        while !self.rest.is_empty() {
            let words = self.statement()?;
            let exports = words.first().is_some_and(|word| word == "export");
            if !exports && words.iter().any(|word| assignment(word).is_none()) {
                return Ok(Some(words));
            }
            for word in &words[usize::from(exports)..] {
                let pair = assignment(word);
                if let Some((name, value)) = pair {
                    self.variables.insert(name.to_owned(), value.to_owned());
                }
                if exports {
                    self.exported.insert(pair.map_or(word.as_str(), |(name, _)| name).to_owned());
                }
            }
        }
        Ok(None)
    }

    fn next_sign(&mut self) -> Option<char> {
        let mut signs = self.rest.chars();
        let sign = signs.next();
        self.rest = signs.as_str();
        sign
    }

    fn statement(&mut self) -> Result<Vec<String>, Message> {
        let mut words = Vec::new();
        let mut word: Option<String> = None;
        loop {
            let start = self.rest;
            match self.next_sign() {
                None | Some('\n' | ';' | '&' | '|') => break,
                Some('#') if word.is_none() => {
                    self.rest = self.rest.trim_start_matches(|c: char| c != '\n');
                }
                Some('>') if matches!(word.as_deref(), None | Some("1" | "2")) => {
                    word = None;
                    self.skip_redirection();
                }
                Some('\\') => match self.next_sign() {
                    None | Some('\n') => {}
                    // Such a backslash is left where a command's lines were joined.
                    Some(' ') if word.is_none() => {}
                    Some(escaped) => word.get_or_insert_default().push(escaped),
                },
                Some('\'') => {
                    let (quoted, rest) =
                        self.rest.split_once('\'').ok_or_else(|| msg!("import-open-quote"))?;
                    word.get_or_insert_default().push_str(quoted);
                    self.rest = rest;
                }
                Some('"') => self.double_quoted(word.get_or_insert_default())?,
                Some('$' | '`') => {
                    let value = self.expand(start)?;
                    let stays_whole = value.contains(UNEXPANDED)
                        || word.as_deref().and_then(assignment).is_some();
                    for sign in value.chars() {
                        if sign.is_whitespace() && !stays_whole {
                            words.extend(word.take());
                        } else {
                            word.get_or_insert_default().push(sign);
                        }
                    }
                }
                Some(sign) if sign.is_whitespace() => words.extend(word.take()),
                Some(sign) => word.get_or_insert_default().push(sign),
            }
        }
        words.extend(word);
        Ok(words)
    }

    fn skip_redirection(&mut self) {
        let target = self.rest.trim_start_matches(['>', '&']).trim_start_matches([' ', '\t']);
        self.rest = target.trim_start_matches(|c: char| !c.is_whitespace() && !";&|".contains(c));
    }

    fn double_quoted(&mut self, word: &mut String) -> Result<(), Message> {
        loop {
            let start = self.rest;
            match self.next_sign().ok_or_else(|| msg!("import-open-quote"))? {
                '"' => return Ok(()),
                '\\' if self.rest.starts_with(['"', '\\', '$', '`', '\n']) => {
                    word.extend(self.next_sign().filter(|&sign| sign != '\n'));
                }
                '$' | '`' => word.push_str(&self.expand(start)?),
                sign => word.push(sign),
            }
        }
    }

    /// Expands what `start` begins with, and moves past it.
    fn expand(&mut self, start: &'a str) -> Result<String, Message> {
        let Some(found) = EXPANSION.captures(start) else { return Ok("$".to_owned()) };
        let written = &found[0];
        self.rest = &start[written.len()..];
        let part = |name: &str| found.name(name).map(|part| part.as_str());
        let value = match (part("arithmetic").or(part("expr")), part("braced").or(part("bare"))) {
            (Some(formula), _) => self.sum(formula).map(|number| number.to_string()),
            (None, Some(name)) => {
                let value = self.variables.get(name).map(String::as_str);
                value.or(part("fallback")).map(String::from)
            }
            (None, None) => None,
        };
        let value = value.unwrap_or_else(|| format!("{UNEXPANDED}{written}"));
        self.expanded_bytes += value.len();
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(msg!("import-expands-too-far"));
        }
        Ok(value)
    }

    fn sum(&self, formula: &str) -> Option<i64> {
        formula.split('+').try_fold(0_i64, |sum, term| sum.checked_add(self.product(term)?))
    }

    /// Multiplies and divides from left to right, as in `16 / $gpus / $nodes`.
    fn product(&self, formula: &str) -> Option<i64> {
        let mut operands = formula.split(['*', '/']).map(|operand| {
            let operand = operand.trim_matches([' ', '\\', '$', '{', '}']);
            let digits = self.variables.get(operand).map_or(operand, String::as_str);
            if digits.len() > MAX_DIGITS { None } else { digits.parse::<i64>().ok() }
        });
        let first = operands.next()??;
        formula.matches(['*', '/']).zip(operands).try_fold(first, |result, (sign, operand)| {
            if sign == "*" { result.checked_mul(operand?) } else { result.checked_div(operand?) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(script: &str) -> Vec<Vec<String>> {
        let script = tidied(script);
        let mut shell = Shell::new(&script);
        std::iter::from_fn(|| shell.next_command().unwrap()).collect()
    }

    #[test]
    fn words_are_split_as_a_shell_splits_them() {
        let script = "# it's a comment\r\nn=4\r\nmore='--c 1'\r\nA=$n run \\ \r\n  --a 'x#$n y' d#5 \
            \"$n \\\"q\\\"\" --b=$(expr 32 / $n / 2) $((n * 2 + n)) ${m:-7} $more > log 2>&1 &\r\nwait";
        let expected =
            ["A=4", "run", "--a", "x#$n y", "d#5", "4 \"q\"", "--b=4", "12", "7", "--c", "1"];
        assert_eq!(commands(script), [expected.to_vec(), vec!["wait"]]);
    }

    #[test]
    fn what_only_a_shell_knows_is_marked() {
        let expected = ["run", "\0$HOME/a", "\0$(date +%F)", "\0$((1 / 0))"];
        assert_eq!(commands("run $HOME/a $(date +%F) $((1 / 0))"), [expected.to_vec()]);
    }

    #[test]
    fn a_variable_cannot_grow_without_end() {
        let script = format!("a=x\n{}", "a=$a$a\n".repeat(64));
        assert_eq!(Shell::new(&script).next_command().unwrap_err().key, "import-expands-too-far");
    }
}
