//! The resources of Dapr's other building blocks, for a daprd that runs beside the sidecar.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::Resources;
use crate::component::Block;
use crate::documents::{Document, Kind};
use crate::yaml::{self, Node};

const FILE_PREFIX: &str = "for-daprd-";

/// A component that Pillion does not serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreign {
    pub name: String,
    pub type_name: String,
    pub file: PathBuf,
}

/// What [`Resources::write_foreign`] writes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaprdResources(Vec<Node>);

impl DaprdResources {
    pub(crate) fn select(documents: &[&Document]) -> Self {
        let is_component =
            |document: &Document, block| document.kind == Kind::Component && Block::of(document.type_name()) == block;
        let mut chosen: Vec<&Document> = (documents.iter().copied())
            .filter(|doc| matches!(doc.kind, Kind::Foreign | Kind::Resiliency) || is_component(doc, Block::Foreign))
            .collect();
        // A store may itself need a store, so the list grows while it is read.
        let (mut next, mut stores) = (0, HashSet::new());
        while let Some(&user) = chosen.get(next) {
            let name = user.secret_store_name();
            if stores.insert(name) {
                chosen.extend(documents.iter().find(|doc| doc.name == name && is_component(doc, Block::SecretStore)));
            }
            next += 1;
        }
        Self(chosen.into_iter().map(|document| document.node.clone()).collect())
    }
}

impl Resources {
    /// Writes the components of other building blocks, the secret stores that they use and the Resiliency resources
    /// into `dir`, in place of any that were written there before. A daprd that loads it subscribes to nothing.
    pub fn write_foreign(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(FILE_PREFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        // One file each, as daprd reads only a file's first Resiliency. They may hold passwords.
        for (index, node) in self.for_daprd.0.iter().enumerate() {
            let path = dir.join(format!("{FILE_PREFIX}{index:05}.yaml"));
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)?
                .write_all(yaml::write(node).as_bytes())?;
        }
        Ok(())
    }
}
