//! Files as text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const LARGEST_FILE: u64 = 4 << 20;

pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    read(file, size)
}

/// UTF-8, or UTF-16 with a byte order mark.
pub(crate) fn read(source: impl Read, expected_size: u64) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(expected_size.min(LARGEST_FILE) as usize + 1);
    if source.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", LARGEST_FILE >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    // A YAML parser would take a NUL for the end of the file.
    if malformed || text.contains('\0') {
        return Err(io::Error::other("it is neither UTF-8 text nor UTF-16 with a byte order mark"));
    }
    Ok(text.into_owned())
}
