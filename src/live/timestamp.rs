//! Points in time, as they are stored.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since 1970, from [`Self::FIRST`] to [`Self::LAST`], at which arithmetic saturates.
/// In JSON it is an RFC 3339 time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(u64);

impl Timestamp {
    pub(super) const FIRST: Self = Self(0);
    /// The end of the year 9999, after which RFC 3339 has no times. It stands for "never".
    pub(super) const LAST: Self = Self(253_402_300_799_999);

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn after(self, span: Duration) -> Self {
        let span = u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
        Self::from_millis(self.0.saturating_add(span))
    }

    pub(super) fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(Self::FIRST.after(span).0))
    }

    pub(super) fn next(self) -> Self {
        Self::from_millis(self.0 + 1)
    }

    pub(super) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub(super) fn from_millis(millis: u64) -> Self {
        Self(millis).min(Self::LAST)
    }

    pub(super) fn millis(self) -> u64 {
        self.0
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::FIRST.after(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(timestamp: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_millis(timestamp.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_seconds((*self).into()).fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis((*self).into()))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        parse(&text).map(Self::from).ok_or_else(|| {
            D::Error::custom(format!("{text:?} is no time; write it as 2030-01-31T12:00:00Z"))
        })
    }
}

/// Parses an RFC 3339 time. The offset from UTC is applied here, since `humantime` takes none.
fn parse(text: &str) -> Option<SystemTime> {
    let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let Some((hours, minutes)) = offset.strip_prefix(['+', '-']).and_then(|it| it.split_once(':'))
    else {
        return humantime::parse_rfc3339(text).ok();
    };
    let span = Duration::from_mins(hours.parse::<u64>().ok()? * 60 + minutes.parse::<u64>().ok()?);
    let local = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    if offset.starts_with('+') { local.checked_sub(span) } else { local.checked_add(span) }
}
