//! Lists the file extensions that mark a data file or an image.

pub const PLAIN_TEXT: &[&str] = &["txt", "text", "md"];
pub const CONLL: &[&str] = &["conll", "bio", "iob", "iob2"];
const STRUCTURED: &[&str] = &["json", "jsonl", "ndjson", "csv", "tsv", "parquet", "xlsx"];

pub fn is_data_file(name: &str) -> bool {
    let name = name.to_lowercase();
    let extension =
        name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension);
    [PLAIN_TEXT, CONLL, STRUCTURED].iter().any(|known| known.contains(&extension))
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
