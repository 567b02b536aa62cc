//! Reading the options that lead to a container, which each of Dapr's components names in its own way.

use pillion_azure::Credential;
use pillion_core::OptionReader;

use crate::Container;
use crate::account::Account;

type Names = &'static [&'static str];

/// Each option's names, the usual one first.
pub struct OptionNames {
    pub connection_string: Names,
    pub account: Names,
    pub key: Names,
    pub container: Names,
    pub endpoint: Names,
}

impl OptionNames {
    /// `None` if the account or the container is not written, or if the reader has been told of a mistake.
    pub fn read(&self, reader: &mut OptionReader, credential: &Credential) -> Option<Container> {
        let name = written(reader, self.container).and_then(|(option, _)| {
            let is_legal = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-';
            reader.parse(option, "3 to 63 lower-case letters, digits and hyphens", |name| {
                (name.bytes().all(is_legal) && (3..=63).contains(&name.len())).then(|| name.to_owned())
            })
        });
        let account = self.account(reader, credential)?.map_err(|(option, problem)| reader.refuse(option, problem));
        Some(Container::new(account.ok()?, name?))
    }

    /// Refuses options that leave out the account or the container.
    pub(crate) fn require(&self, reader: &mut OptionReader) {
        if written(reader, self.connection_string).or(written(reader, self.account)).is_none() {
            reader.refuse(self.account[0], format!("is required, or {}", self.connection_string[0]));
        }
        if written(reader, self.container).is_none() {
            reader.refuse(self.container[0], "is required");
        }
    }

    fn account(
        &self,
        reader: &OptionReader,
        credential: &Credential,
    ) -> Option<Result<Account, (&'static str, String)>> {
        if let Some((option, text)) = written(reader, self.connection_string) {
            return Some(Account::from_connection_string(text).map_err(|problem| (option, problem)));
        }
        let (option, name) = written(reader, self.account)?;
        let mut account = Account::named(name, credential).map_err(|problem| (option, problem));
        if let Some((option, key)) = written(reader, self.key) {
            account = account.and_then(|it| it.with_key(name, key).map_err(|problem| (option, problem)));
        }
        if let Some((option, endpoint)) = written(reader, self.endpoint) {
            account = account.and_then(|it| it.at(endpoint, name).map_err(|problem| (option, problem)));
        }
        Some(account)
    }
}

fn written<'a>(reader: &OptionReader<'a>, names: Names) -> Option<(&'static str, &'a str)> {
    names.iter().find_map(|name| Some((*name, reader.text(name)?.trim())))
}
