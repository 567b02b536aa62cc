/// `Key=value` pairs between semicolons. Keys ignore case. It holds secrets, so it has no `Debug`.
pub struct ConnectionString<'a>(Vec<(&'a str, &'a str)>);

impl<'a> ConnectionString<'a> {
    /// The error completes "option connectionString ...", and shows nothing of the text.
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let parts = text.trim_start_matches('\u{feff}').split(';').filter(|part| !part.trim().is_empty());
        let pairs = parts.map(|part| part.split_once('=').map(|(key, value)| (key.trim(), value.trim())));
        let pairs = pairs.collect::<Option<_>>();
        pairs.map(Self).ok_or_else(|| "must be Key=value pairs between semicolons, as Azure shows it".to_owned())
    }

    /// An empty value counts as not written.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().rfind(|(written, _)| written.eq_ignore_ascii_case(key))?;
        (!value.is_empty()).then_some(value)
    }
}
