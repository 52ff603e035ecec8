//! Points in time, fine enough to put the hits of one node in order.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Microseconds since 1970. In JSON it is an RFC 3339 time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub(super) u64);

impl Time {
    /// The end of the year 9999, after which RFC 3339 has no times.
    pub(super) const LAST: Self = Self(253_402_300_799_999_999);

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// Rounds down to a multiple of `step`, such as the start of the hour or day in UTC.
    pub(super) fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % step.as_micros() as u64)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64)
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.min(Time::LAST).0)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_seconds((*self).into()).fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match out.is_human_readable() {
            true => out.collect_str(&humantime::format_rfc3339_micros((*self).into())),
            false => out.serialize_u64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match input.is_human_readable() {
            true => humantime_serde::deserialize::<SystemTime, _>(input).map(Self::from),
            false => u64::deserialize(input).map(Self),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PeriodError {
    #[error("that is in the future; times are UTC")]
    InFuture,
    #[error("write a span such as 2h or 7d, or a day such as 2026-12-29")]
    Unreadable,
}

/// Reads a `--since` value, which is a span, or a day or time in UTC, as the span back from `now`.
fn period_before(now: Time, text: &str) -> Result<Duration, PeriodError> {
    let start = [text.into(), format!("{text}T00:00:00")];
    match start.iter().find_map(|it| humantime::parse_rfc3339_weak(it).ok()) {
        Some(start) => {
            SystemTime::from(now).duration_since(start).map_err(|_| PeriodError::InFuture)
        }
        None => humantime::parse_duration(text).map_err(|_| PeriodError::Unreadable),
    }
}

/// Reads a `--since` value as the length of the period.
pub fn parse_period(text: &str) -> Result<Duration, PeriodError> {
    period_before(Time::now(), text)
}

/// Reads a `--since` value as the start of the period.
pub fn parse_since(text: &str) -> Result<Time, PeriodError> {
    let now = Time::now();
    period_before(now, text).map(|period| now.minus(period))
}

/// A span in its largest unit up to days, such as `3 hours`.
pub fn in_words(span: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) =
        units.into_iter().find(|&(size, _)| span.as_secs() >= 2 * size).unwrap_or((1, "second"));
    let count = span.as_secs() / size;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}
