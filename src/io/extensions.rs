//! Lists the file extensions that mark a data file.

pub const PLAIN_TEXT: &[&str] = &["txt", "text", "md"];
pub const CONLL: &[&str] = &["conll", "bio", "iob", "iob2"];
const STRUCTURED: &[&str] = &["json", "jsonl", "ndjson", "csv", "tsv", "parquet", "xlsx"];

pub fn is_data_file(name: &str) -> bool {
    let name = name.to_lowercase();
    let extension =
        name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension);
    [PLAIN_TEXT, CONLL, STRUCTURED].iter().any(|known| known.contains(&extension))
}
