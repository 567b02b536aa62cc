//! A kubeconfig file, for the secret store that reads a cluster from outside it.

use std::path::Path;

use crate::{text, yaml};

/// The file's tree. An error completes "the file ...", and quotes none of it.
pub fn read_kubeconfig(path: &Path) -> Result<serde_json::Value, String> {
    let text = text::read_file(path).map_err(|error| format!("cannot be read: {error}"))?;
    let first = yaml::documents(path, &text).into_iter().next().ok_or("is empty")?;
    first.map(|node| node.to_text_json()).map_err(|diagnostic| format!("has {}", diagnostic.to_line()))
}
