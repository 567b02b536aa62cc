//! Paths on the command line, which the other commands read as `pillion run` does.

use std::path::{Path, PathBuf, absolute};

/// What `dapr init` has put in `.dapr`, if it is there.
pub fn installed(runtime_path: Option<PathBuf>, name: &str) -> Option<PathBuf> {
    let runtime_dir = runtime_path.or_else(|| Some(std::env::var_os("DAPR_RUNTIME_PATH")?.into()));
    Some(runtime_dir.or_else(std::env::home_dir)?.join(".dapr").join(name)).filter(|path| path.exists())
}

/// The file is made absolute, since sidecars run in their apps' folders.
pub fn named_component(text: &str) -> Result<(String, PathBuf), String> {
    let named = text.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    let (name, file) = named.ok_or("write NAME=FILE, such as jobs=pubsub.yaml")?;
    let file = Path::new(file).metadata().and_then(|_| absolute(file));
    Ok((name.to_owned(), file.map_err(|error| format!("the file cannot be used: {error}"))?))
}
