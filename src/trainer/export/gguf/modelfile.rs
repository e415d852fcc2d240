//! Writes Ollama's Modelfile. Its templates are Go's, so the Jinja template is rendered around
//! placeholders and the pieces are joined anew.

use nibble::data::tokenize::ChatTokenizer;
use nibble::data::{Role, Turn};
use nibble::util::i18n::Message;
use serde_json::Value;

const MARK: &str = "\u{e000}";

/// Quotes text for a Go template. A JSON string is a Go string too, so whatever it holds stays
/// text.
fn literal(text: &str) -> String {
    format!("{{{{ {} }}}}", Value::from(text))
}

/// Returns the Go template, or `None` for a chat template that repeats or drops turns.
fn template(tokenizer: &ChatTokenizer, start: &str) -> Result<Option<String>, Message> {
    let pieces = |roles: &[Role]| {
        let text = tokenizer
            .render_prompt(&Vec::from_iter(roles.iter().map(|&role| Turn::new(role, MARK))))?;
        Ok::<_, Message>(Vec::from_iter(
            text.strip_prefix(start).unwrap_or(&text).split(MARK).map(literal),
        ))
    };
    let bare = pieces(&[Role::User])?;
    let long = pieces(&[Role::System, Role::User, Role::Assistant, Role::User])?;
    let ([opening, _], [before_system, after_system, after_user, after_reply, closing]) =
        (&bare[..], &long[..])
    else {
        return Ok(None);
    };
    let parts = [
        "{{ if .System }}",
        before_system,
        "{{ .System }}",
        after_system,
        "{{ else }}",
        opening,
        "{{ end }}",
        "{{ range $at, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $at)) 1 }}",
        r#"{{ if eq .Role "user" }}{{ .Content }}{{ if $last }}"#,
        closing,
        "{{ else }}",
        after_user,
        "{{ end }}",
        r#"{{ else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}"#,
        after_reply,
        "{{ end }}",
        "{{ end }}{{ end }}",
    ];
    Ok(Some(parts.concat()))
}

/// Returns the Modelfile's text. `start` is what Ollama puts before the prompt by itself.
pub fn text(
    file_name: &str,
    tokenizer: &ChatTokenizer,
    is_chat: bool,
    start: &str,
) -> Result<String, Message> {
    let mut lines = vec![format!("FROM ./{file_name}")];
    let template =
        if is_chat { template(tokenizer, start)? } else { Some("{{ .Prompt }}".to_owned()) };
    lines.extend(template.map(|template| format!("TEMPLATE \"\"\"{template}\"\"\"")));
    for stop in tokenizer.stop_tokens() {
        lines.extend(
            (!stop.is_empty() && !stop.contains(['"', '\n']))
                .then(|| format!("PARAMETER stop \"{stop}\"")),
        );
    }
    Ok(lines.join("\n") + "\n")
}
