//! Rules that several drivers' options have in common.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{OptionDoc, OptionReader, Support};

impl OptionReader<'_> {
    pub fn count<T: FromStr + PartialOrd + Display>(
        &mut self,
        name: &'static str,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.parse(name, &expected, |text| text.parse().ok().filter(|count| range.contains(count)))
    }

    /// Refuses each [`Support::Refused`] flag that is on, and each such option without a default that is written.
    pub fn refuse_unsupported(&mut self, options: &[OptionDoc]) {
        for option in options.iter().filter(|option| option.support == Support::Refused) {
            let is_used = match option.default {
                "" => self.text(option.name).is_some(),
                _ => self.flag(option.name) == Some(true),
            };
            if is_used {
                self.refuse(option.name, format!("cannot be used as written. {}", option.meaning));
            }
        }
    }
}
