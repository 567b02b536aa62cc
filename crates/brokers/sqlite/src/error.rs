//! What can go wrong with the file, and what the caller and the operator should do about it.

use std::io;
use std::path::Path;

use pillion_core::{BrokerError, ErrorKind};
use rusqlite::ErrorCode;

use crate::schema;

pub type Result<T> = std::result::Result<T, Error>;

const FOREIGN: &str =
    "is not a Pillion broker database, and was left as it is; set the component's path to another file";
const CHECK_PATH: &str = "check the component's path, and that this user may write to the file and its folder";

#[derive(Debug)]
pub enum Error {
    Sql(rusqlite::Error),
    /// What was being done, as it follows "cannot".
    Io(&'static str, io::Error),
    Foreign,
    Newer(i32),
    /// The call's time ran out before the database answered.
    Stalled,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl Error {
    pub fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io(action, error)
    }

    pub fn is_locked(&self) -> bool {
        matches!(self, Self::Sql(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
    }

    pub fn about(&self, path: &Path) -> BrokerError {
        use ErrorKind::{Denied, Rejected, Unavailable};
        let (kind, problem) = match self {
            Self::Foreign => (Rejected, FOREIGN.to_owned()),
            Self::Newer(version) => (
                Rejected,
                format!(
                    "has format {version}, from a newer Pillion, and this one reads format {}; upgrade Pillion",
                    schema::VERSION
                ),
            ),
            Self::Stalled => {
                (Unavailable, "does not answer; its disk is stalled, or a suspended process holds its lock".to_owned())
            }
            Self::Io(action, error) => {
                let (kind, remedy) = match error.kind() {
                    io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => (Denied, CHECK_PATH),
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => (Unavailable, "free some space"),
                    _ => (Unavailable, "the component's path must name a file on a local disk"),
                };
                (kind, format!("is unusable: cannot {action}: {error}; {remedy}"))
            }
            Self::Sql(error) => match error.sqlite_error_code() {
                Some(ErrorCode::NotADatabase) => (Rejected, FOREIGN.to_owned()),
                Some(ErrorCode::DiskFull) => (Unavailable, "is on a full disk; free some space".to_owned()),
                Some(ErrorCode::SystemIoFailure) => {
                    (Unavailable, format!("cannot be read or written: {error}; check that its disk is not full"))
                }
                Some(ErrorCode::DatabaseBusy) => (Unavailable, "is locked by another program".to_owned()),
                Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                    (Denied, format!("cannot be opened for writing; {CHECK_PATH}"))
                }
                Some(ErrorCode::TooBig) => (Rejected, "cannot store a message of over 1 GB".to_owned()),
                Some(ErrorCode::DatabaseCorrupt) => {
                    (Unavailable, "is damaged; restore it from a copy, or move it aside to start empty".to_owned())
                }
                _ => (Unavailable, format!("failed: {error}")),
            },
        };
        BrokerError { kind, cause: format!("the broker file {path:?} {problem}") }
    }
}
