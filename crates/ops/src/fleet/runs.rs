//! How commands find a `pillion run`: by a record in its private temporary folder, which goes when the run does.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pillion_activity::{Pauses, Scope, Stated};
use serde::{Deserialize, Serialize};

use super::Sidecar;

const RECORD: &str = "run-v1.json";
const PAUSES: &str = "pauses-v1.json";
/// The run holds a lock on this file for as long as it lives.
const ALIVE: &str = "alive";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct RunRecord {
    pub working_dir: PathBuf,
    /// The run file's folder, or else the working directory.
    pub project_dir: PathBuf,
    /// What names its files to a command.
    pub file_flags: Vec<OsString>,
    pub apps: Vec<RunningApp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct RunningApp {
    pub app_id: String,
    /// A sidecar is here from before it starts.
    pub sidecars: Vec<Sidecar>,
    /// Of an app that is scaled, the fewest and the most replicas.
    pub scale: Option<(u32, u32)>,
    /// Of an app that is scaled, what its replicas have stated. There may be none left to ask.
    pub subscriptions: Vec<Stated>,
}

#[derive(Clone, Debug)]
pub struct RunFolder(pub PathBuf);

impl RunFolder {
    pub const PREFIX: &str = "pillion-run-";

    /// The run counts as live until the file is closed.
    pub fn claim(&self) -> io::Result<File> {
        let file = File::create(self.0.join(ALIVE))?;
        file.lock()?;
        Ok(file)
    }

    pub fn write(&self, record: &RunRecord) -> io::Result<()> {
        let draft = self.0.join(RECORD).with_extension("new");
        fs::write(&draft, serde_json::to_vec(record)?)?;
        fs::rename(draft, self.0.join(RECORD))
    }

    pub fn read(&self) -> Option<RunRecord> {
        let is_live = File::open(self.0.join(ALIVE)).ok()?.try_lock_shared().is_err();
        serde_json::from_slice(&fs::read(self.0.join(RECORD)).ok().filter(|_| is_live)?).ok()
    }

    /// Only this user's: another's record could name any address as a sidecar, and be sent the API token.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let user = rustix::process::geteuid().as_raw();
        let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(Self::PREFIX.as_bytes()));
        let own = named.filter(move |entry| entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user));
        own.map(|entry| Self(entry.path()))
    }

    /// A replica that starts later begins with these.
    pub fn pauses(&self) -> Pauses {
        let read = || {
            let mut file = File::open(self.0.join(PAUSES))?;
            file.lock_shared()?;
            pauses_in(&mut file)
        };
        read().unwrap_or_default()
    }

    pub(super) fn set_paused(&self, scope: Scope, paused: bool) -> io::Result<()> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(self.0.join(PAUSES))?;
        file.lock()?;
        let mut pauses = pauses_in(&mut file)?;
        if !pauses.set(scope, paused) {
            return Err(io::Error::other("too many topics are paused or resumed one by one; resume them all"));
        }
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(&serde_json::to_vec(&pauses)?)
    }
}

fn pauses_in(file: &mut File) -> io::Result<Pauses> {
    let mut text = String::new();
    Ok(if file.read_to_string(&mut text)? == 0 { Pauses::default() } else { serde_json::from_str(&text)? })
}

/// Which runs a command means.
#[derive(Clone, Debug)]
pub enum Runs {
    None,
    /// Those of the run file in this folder.
    OfProject(PathBuf),
    /// Those, and the ones that were started in it.
    Around(PathBuf),
    Only(RunFolder),
}

impl Runs {
    pub fn records(&self) -> Vec<RunRecord> {
        self.find().into_iter().map(|(_, record)| record).collect()
    }

    pub(super) fn find(&self) -> Vec<(RunFolder, RunRecord)> {
        let folders = match self {
            Self::None => Vec::new(),
            Self::Only(folder) => vec![folder.clone()],
            Self::OfProject(_) | Self::Around(_) => RunFolder::all().collect(),
        };
        let is = |a: &Path, b: &Path| a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b));
        let is_meant = |record: &RunRecord| match self {
            Self::OfProject(dir) => is(&record.project_dir, dir),
            Self::Around(dir) => is(&record.project_dir, dir) || is(&record.working_dir, dir),
            Self::None | Self::Only(_) => true,
        };
        folders.into_iter().filter_map(|folder| folder.read().filter(is_meant).map(|record| (folder, record))).collect()
    }
}
