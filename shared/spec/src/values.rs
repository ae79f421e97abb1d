//! Values that a spec writes as text.

use std::{collections::BTreeMap, fmt, str::FromStr};

use jiff::{SignedDuration, Span, SpanRelativeTo};

use crate::as_text;

/// Tags or labels.
pub type Pairs = BTreeMap<String, String>;

/// A mapping that Drover passes on without reading it.
pub type Freeform = serde_json::Map<String, serde_json::Value>;

/// A minor version of Kubernetes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub minor: u16,
}

as_text!(Version);

impl Version {
    pub fn next(self) -> Self {
        Self { minor: self.minor.saturating_add(1) }
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let minor = text.strip_prefix('v').unwrap_or(text).strip_prefix("1.").unwrap_or_default();
        match (minor.parse(), minor.split_once('.')) {
            (Ok(minor), _) => Ok(Self { minor }),
            (_, Some((minor, _))) => Err(format!("EKS chooses the patch release: write `1.{minor}`, not `{text}`")),
            _ => Err(format!("`{text}` is not a Kubernetes version such as `1.34`")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)
    }
}

/// A length of time such as `90s`, `12h` or `7d`. A day is 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(pub SignedDuration);

as_text!(Duration);

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let length = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match length {
            Ok(length) if (0..=3650 * 24).contains(&length.as_hours()) && !length.is_negative() => Ok(Self(length)),
            Ok(_) => Err(format!("`{text}` is not between 0s and 3650d")),
            Err(_) => Err(format!("`{text}` is not a length of time with a unit, such as `90s`, `12h` or `7d`")),
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = self.0.as_hours() / 24;
        match (days, self.0 - SignedDuration::from_hours(days * 24)) {
            (0, rest) => write!(f, "{rest:#}"),
            (days, SignedDuration::ZERO) => write!(f, "{days}d"),
            (days, rest) => write!(f, "{days}d {rest:#}"),
        }
    }
}
