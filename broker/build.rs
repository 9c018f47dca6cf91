//! Zips the files that `admin/files.rs` serves, and lists them for it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;

const DESCRIPTION: &str = "src/admin/openapi.json";
const WEB: &str = "web";

/// What is served of the `web` folder. The rest of it is for packing and checking.
const MEDIA_TYPES: [(&str, &str); 4] = [
    ("html", "text/html; charset=utf-8"),
    ("js", "text/javascript; charset=utf-8"),
    ("css", "text/css; charset=utf-8"),
    ("svg", "image/svg+xml"),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={DESCRIPTION}");
    let mut console = Vec::new();
    if env::var_os("CARGO_FEATURE_CONSOLE").is_some() {
        println!("cargo::rerun-if-changed={WEB}");
        add_folder(Path::new(WEB), &mut console)?;
        console.sort();
    }
    let description = entry(Path::new(DESCRIPTION), "application/json")?;
    let console = console.join(", ");
    let code = format!(
        "static DESCRIPTION: File = {description};\nstatic CONSOLE: &[File] = &[{console}];\n"
    );
    fs::write(out_dir().join("files.rs"), code)
}

fn add_folder(folder: &Path, entries: &mut Vec<String>) -> io::Result<()> {
    for item in fs::read_dir(folder)? {
        let path = item?.path();
        let kind = MEDIA_TYPES.iter().find(|kind| path.extension().is_some_and(|it| it == kind.0));
        if path.is_dir() && !path.ends_with("node_modules") {
            add_folder(&path, entries)?;
        } else if let Some((_, media_type)) = kind {
            entries.push(entry(&path, media_type)?);
        }
    }
    Ok(())
}

/// Zips a file, and returns the expression that stands for it.
fn entry(source: &Path, media_type: &str) -> io::Result<String> {
    let content = fs::read(source)?;
    let mut crc = flate2::Crc::new();
    crc.update(&content);
    let tag = format!("\"{:08x}-{:x}\"", crc.sum(), content.len());
    let path = format!("/{}", source.strip_prefix(WEB).unwrap_or(source).display());
    let zipped = out_dir().join(format!("{}.gz", path.replace('/', "%")));
    let mut encoder = GzEncoder::new(fs::File::create(&zipped)?, Compression::best());
    encoder.write_all(&content)?;
    encoder.finish()?;
    Ok(format!(
        "File {{ path: {path:?}, media_type: {media_type:?}, tag: {tag:?}, \
         gzipped: include_bytes!({zipped:?}) }}"
    ))
}

fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets it").into()
}
