//! Writes Ollama's Modelfile. Its templates are Go's, so the Jinja template is rendered around
//! placeholders and the pieces are joined anew.

mod tools;

use nibble::data::tokenize::ChatTokenizer;
use nibble::data::{Chat, Role, Turn};
use nibble::util::i18n::Message;
use serde_json::Value;

const MARK: &str = "\u{e000}";

/// Quotes text for a Go template. A JSON string is a Go string too, so whatever it holds stays
/// text.
fn literal(text: &str) -> String {
    format!("{{{{ {} }}}}", Value::from(text))
}

/// Renders chats whose turns each hold a mark.
struct Renderer<'a> {
    tokenizer: &'a ChatTokenizer,
    start: &'a str,
}

impl Renderer<'_> {
    /// Returns the pieces of a prompt between its marks.
    fn pieces(&self, turns: Vec<Turn>, tools: &[Value]) -> Result<Vec<String>, Message> {
        let text = self
            .tokenizer
            .render_prompt(&Chat { turns, tools: tools.to_vec() }, &Default::default())?;
        Ok(text.strip_prefix(self.start).unwrap_or(&text).split(MARK).map(str::to_owned).collect())
    }
}

fn turns(roles: &[Role]) -> Vec<Turn> {
    roles.iter().map(|&role| Turn::new(role, MARK)).collect()
}

/// Returns the Go template, or `None` for a chat template that repeats or drops turns.
fn template(tokenizer: &ChatTokenizer, start: &str) -> Result<Option<String>, Message> {
    let renderer = Renderer { tokenizer, start };
    let pieces = |roles| {
        Ok::<_, Message>(Vec::from_iter(
            renderer.pieces(turns(roles), &[])?.iter().map(|own| literal(own)),
        ))
    };
    let bare = pieces(&[Role::User][..])?;
    let long = pieces(&[Role::System, Role::User, Role::Assistant, Role::User][..])?;
    let ([opening, _], [before_system, after_system, after_user, after_reply, closing]) =
        (&bare[..], &long[..])
    else {
        return Ok(None);
    };
    let mut header = [
        "{{ if .System }}",
        before_system,
        "{{ .System }}",
        after_system,
        "{{ else }}",
        opening,
        "{{ end }}",
    ]
    .concat();
    let mut reply = ["{{ if not $last }}", after_reply, "{{ end }}"].concat();
    let mut other_roles = String::new();
    if let Some(own) = tools::ToolParts::of(&renderer) {
        header = ["{{ if .Tools }}", &own.header, "{{ else }}", &header, "{{ end }}"].concat();
        reply = ["{{ if .ToolCalls }}", &own.calls, "{{ else }}", &reply, "{{ end }}"].concat();
        other_roles = [r#"{{ else if eq .Role "tool" }}"#, &own.result].concat();
    }
    let parts = [
        &header,
        "{{ range $at, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $at)) 1 }}",
        r#"{{ if eq .Role "user" }}{{ .Content }}{{ if $last }}"#,
        closing,
        "{{ else }}",
        after_user,
        "{{ end }}",
        r#"{{ else if eq .Role "assistant" }}{{ .Content }}"#,
        &reply,
        &other_roles,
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
