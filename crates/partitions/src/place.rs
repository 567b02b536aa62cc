use std::fmt;

use pillion_core::Receipt;

/// A record's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub partition: u32,
    pub offset: u64,
    /// Part of its timestamp, which tells it from a record at that offset of a log that was since replaced.
    pub stamp: u32,
}

impl Place {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (partition, rest) = text.split_once('/')?;
        let (offset, stamp) = rest.split_once('/')?;
        Some(Self { partition: partition.parse().ok()?, offset: offset.parse().ok()?, stamp: stamp.parse().ok()? })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.partition, self.offset, self.stamp)
    }
}

impl From<Place> for Receipt {
    fn from(place: Place) -> Self {
        Self(u128::from(place.partition) << 96 | u128::from(place.offset) << 32 | u128::from(place.stamp))
    }
}

impl From<Receipt> for Place {
    fn from(Receipt(bits): Receipt) -> Self {
        Self { partition: (bits >> 96) as u32, offset: (bits >> 32) as u64, stamp: bits as u32 }
    }
}
