//! Lists the file extensions that mark a data file or an image.

pub const PLAIN_TEXT: &[&str] = &["txt", "text", "md"];
pub const CONLL: &[&str] = &["conll", "bio", "iob", "iob2"];
const STRUCTURED: &[&str] = &["json", "jsonl", "ndjson", "csv", "tsv", "parquet", "xlsx"];
const ARROW: &[&str] = &["arrow", "feather"];
/// Scripts, settings and citations come with many a dataset. The empty extension is `Makefile`'s.
const COMPANIONS: &[&str] =
    &["", "py", "pyc", "ipynb", "sh", "yaml", "yml", "toml", "lock", "log", "bib", "cff"];

fn has_extension(name: &str, lists: &[&[&str]]) -> bool {
    let name = name.rsplit('/').next().unwrap_or_default().to_lowercase();
    let extension =
        name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension);
    lists.iter().any(|known| known.contains(&extension))
}

pub fn is_data_file(name: &str) -> bool {
    has_extension(name, &[PLAIN_TEXT, CONLL, STRUCTURED, ARROW])
}

pub fn is_arrow_file(name: &str) -> bool {
    has_extension(name, &[ARROW])
}

/// Returns whether a file is of a kind that lies beside a dataset's rows without holding any.
pub fn is_companion_file(name: &str) -> bool {
    has_extension(name, &[COMPANIONS]) || is_image_file(name)
}

/// Returns whether a name has an image's extension. The last in the list cannot be decoded, but
/// such a file is reported as skipped, while other files are passed over in silence.
pub fn is_image_file(name: &str) -> bool {
    const EXTENSIONS: &str =
        "png jpg jpeg jpe jfif webp bmp gif tif tiff heic heif avif svg ppm pgm";
    name.rsplit_once('.').is_some_and(|(_, extension)| {
        EXTENSIONS.split(' ').any(|known| extension.eq_ignore_ascii_case(known))
    })
}
