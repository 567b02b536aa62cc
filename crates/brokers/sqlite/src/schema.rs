//! Recognising our file, and laying out a new one.

use rusqlite::Connection;

use crate::error::{Error, Result};

/// "Plln", in the header field that SQLite keeps for a file's owner.
const APPLICATION_ID: i32 = 0x506c_6c6e;
pub const VERSION: i32 = 1;

/// False for an empty database. Changes nothing, so a file that is refused stays as it was.
pub fn is_laid_out(connection: &Connection) -> Result<bool> {
    let header = connection.query_row(
        "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match header {
        (0, 0, false) => Ok(false),
        (APPLICATION_ID, VERSION, true) => Ok(true),
        (APPLICATION_ID, version, _) if version > VERSION => Err(Error::Newer(version)),
        _ => Err(Error::Foreign),
    }
}

/// The caller must be the only writer.
pub fn lay_out(connection: &Connection) -> Result<()> {
    let tables = include_str!("schema.sql");
    Ok(connection.execute_batch(&format!(
        "PRAGMA auto_vacuum = INCREMENTAL;
         PRAGMA journal_mode = WAL;
         BEGIN IMMEDIATE;
         {tables}
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {VERSION};
         COMMIT;"
    ))?)
}
