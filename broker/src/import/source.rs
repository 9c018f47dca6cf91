//! Finding and reading Mosquitto's text files.

use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::invalid;
use crate::error::Error;

/// Where the paths in a config file lead.
pub struct Source {
    conf_folder: PathBuf,
    root: Option<PathBuf>,
}

/// A file and a line number in it.
#[derive(Clone)]
pub struct Position(Rc<Path>, usize);

impl Source {
    pub fn new(conf: &Path, root: Option<&Path>) -> Self {
        Self { conf_folder: conf.parent().unwrap_or(conf).into(), root: root.map(Into::into) }
    }

    /// The absolute form of a path that was written `at` some line.
    ///
    /// Mosquitto starts a relative path at its working directory, which is not known here. So it is
    /// sought both in ours and beside the config file.
    pub fn find(&self, written: impl AsRef<Path>, at: &dyn fmt::Display) -> Result<PathBuf, Error> {
        let written = written.as_ref();
        let path = match (written.strip_prefix("/"), &self.root) {
            (Ok(below), Some(root)) => root.join(below),
            (Ok(_), None) => written.into(),
            (Err(_), _) => {
                let beside = self.conf_folder.join(written);
                match (written.canonicalize(), beside.canonicalize()) {
                    (Ok(one), Ok(other)) if one != other => {
                        return Err(invalid(format_args!(
                            "{at}: this could be {} or {}; write the whole path",
                            one.display(),
                            other.display()
                        )));
                    }
                    (Ok(_), _) => written.into(),
                    _ => beside,
                }
            }
        };
        std::path::absolute(&path).map_err(|error| unreadable(&path, &error))
    }
}

/// The lines that are neither empty nor comments, without the white space around them.
pub fn read_lines(path: &Path) -> Result<Vec<(Position, String)>, Error> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, &error))?;
    let bytes = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
    let (file, mut lines) = (Rc::<Path>::from(path), Vec::new());
    for (index, line) in bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).enumerate() {
        let position = Position(file.clone(), index + 1);
        let why = match str::from_utf8(line) {
            // A file with only CR between its lines would otherwise pass for one comment.
            _ if line.contains(&b'\r') => "it has a CR alone; save the file with LF or CRLF",
            // A comment may be in any encoding.
            _ if line.is_empty() || line.starts_with(b"#") => continue,
            Ok(text) if !text.contains('\0') => {
                lines.push((position, text.into()));
                continue;
            }
            _ => "it is not UTF-8; save the file in that encoding",
        };
        return Err(invalid(format_args!("{position}: {why}")));
    }
    Ok(lines)
}

pub fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    let hint = match error.kind() {
        std::io::ErrorKind::NotFound => "check the path, and use --root if it is a container's",
        _ => "run this as a user who can read Mosquitto's files",
    };
    invalid(format_args!("cannot read {}: {error}; {hint}", path.display()))
}

/// A path as a config file can hold it.
pub fn text_of(path: &Path) -> Result<&str, Error> {
    let why = || invalid(format_args!("the path {} is not UTF-8; rename it", path.display()));
    path.to_str().ok_or_else(why)
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.0.display(), self.1)
    }
}
