//! The parts of Ollama's template that list tools, and write their calls and results.

use nibble::data::tokenize::reply_format::Syntax;
use nibble::data::{Role, Turn};
use serde_json::{Value, json};

use super::{Renderer, literal, turns};

pub struct ToolParts {
    /// This leads up to the first user's text, in a chat that has tools.
    pub header: String,
    /// These are a reply's calls, and lead up to the first result.
    pub calls: String,
    /// This is a result, and leads up to whatever follows it.
    pub result: String,
}

fn tool(name: &str) -> Value {
    let properties = json!({"x": {"type": "string", "description": "text"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["x"]});
    json!({"type": "function", "function": {"name": name, "description": name, "parameters": parameters}})
}

/// Splits a text around the JSON of `wanted`, however that is spaced.
fn around_json<'t>(text: &'t str, wanted: &Value) -> Option<(&'t str, &'t str)> {
    text.match_indices('{').find_map(|(at, _)| {
        let mut values = serde_json::Deserializer::from_str(&text[at..]).into_iter::<Value>();
        (values.next()?.ok()? == *wanted).then(|| (&text[..at], &text[at + values.byte_offset()..]))
    })
}

/// Writes a piece of the header, with a loop in place of the two `tools` if it lists them.
fn with_tool_loop(piece: &str, tools: &[Value; 2]) -> String {
    let listed_as = |pointer: &str, field: &str| {
        let (before, rest) = around_json(piece, tools[0].pointer(pointer)?)?;
        let (between, after) = around_json(rest, tools[1].pointer(pointer)?)?;
        let each = [
            "{{ range $at, $_ := .Tools }}{{ if $at }}",
            &literal(between),
            "{{ end }}{{ json ",
            field,
            " }}{{ end }}",
        ];
        Some([literal(before), each.concat(), literal(after)].concat())
    };
    listed_as("", ".")
        .or_else(|| listed_as("/function", ".Function"))
        .unwrap_or_else(|| literal(piece))
}

impl ToolParts {
    /// Returns `None` unless the template writes tools and arguments as JSON, which is all that Ollama can
    /// write and parse from a template.
    pub fn of(renderer: &Renderer) -> Option<ToolParts> {
        let format = renderer.tokenizer.reply_format().calls.as_ref()?;
        // Ollama learns how a call starts from the template's first bare text, so that cannot be quoted.
        let is_safe = !format.opening.contains("{{")
            && !format.opening.contains(r#"""""#)
            && !format.opening.ends_with('{');
        if !matches!(format.syntax, Syntax::Json) || !is_safe {
            return None;
        }
        let tools = [tool("probe_first"), tool("probe_second")];
        let pieces = |turns: Vec<Turn>| renderer.pieces(turns, &tools).ok();
        let in_header = |piece: &String| with_tool_loop(piece, &tools);
        let [opening, _] = &pieces(turns(&[Role::User]))?[..] else { return None };
        let [before_system, after_system, _] = &pieces(turns(&[Role::System, Role::User]))?[..]
        else {
            return None;
        };
        let with_system =
            [in_header(before_system), "{{ .System }}".to_owned(), in_header(after_system)]
                .concat();
        let without_system = in_header(opening);
        if ![&with_system, &without_system]
            .iter()
            .all(|own| own.contains("range") && !own.contains("probe_"))
        {
            return None;
        }

        let arguments = json!({"x": "probe"});
        let after_call = |roles: &[Role]| {
            let call = json!({"type": "function", "function": {"name": "probe_first", "arguments": arguments}});
            let reply = Turn { tool_calls: vec![call], ..Turn::new(Role::Assistant, "") };
            pieces([turns(&[Role::User]), vec![reply], turns(roles)].concat())
                .filter(|all| all.len() == roles.len() + 2)
        };
        let prompt = after_call(&[Role::Tool])?;
        let (_, to_result) = around_json(&prompt[1], &arguments)?;
        let to_reply = after_call(&[Role::Tool, Role::Assistant, Role::User])?.swap_remove(2);
        let to_next_result = after_call(&[Role::Tool, Role::Tool])
            .map_or("\n".to_owned(), |mut all| all.swap_remove(2));
        let between = format
            .between
            .clone()
            .unwrap_or_else(|| format!("{}\n{}", format.closing, format.opening));
        let calls = [
            &*format.opening,
            "{{ range $at, $_ := .ToolCalls }}{{ if $at }}",
            &literal(&between),
            "{{ end }}{{ .Function.Name }}",
            &literal(&format.after_name),
            "{{ json .Function.Arguments }}{{ end }}",
            &literal(to_result),
        ];
        let result = [
            "{{ .Content }}{{ if $last }}",
            &literal(&prompt[2]),
            r#"{{ else if eq (index (slice $.Messages $at) 1).Role "tool" }}"#,
            &literal(&to_next_result),
            "{{ else }}",
            &literal(&to_reply),
            "{{ end }}",
        ];
        Some(ToolParts {
            header: ["{{ if .System }}", &with_system, "{{ else }}", &without_system, "{{ end }}"]
                .concat(),
            calls: calls.concat(),
            result: result.concat(),
        })
    }
}
