//! The time in a row's expiry column, as databases, spreadsheets and JSON exports write it.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use regex::Regex;

use crate::text::regex;

const DAY: u64 = 24 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Never,
    /// The earliest and the latest Unix time that may be meant. They differ only where day and
    /// month could be either way round, as in `2/3/2027`.
    Between(u64, u64),
    Unreadable,
}

impl Expiry {
    /// A time without a zone is in UTC, and a date alone lasts to the end of its day.
    pub fn parse(cell: &str) -> Self {
        const NEVER: [&str; 9] =
            ["never", "none", "no", "false", "infinity", "permanent", "n/a", "-", "-1"];
        // Databases and Go write the lowest date that they have for "no date".
        let is_zero = ["0000-", "0001-", "1970-01-01"].iter().any(|start| cell.starts_with(start));
        if is_zero || cell == "0" || NEVER.iter().any(|word| word.eq_ignore_ascii_case(cell)) {
            return Self::Never;
        }
        let http_date = || seconds(httpdate::parse_http_date(cell).ok()?);
        let exact = number(cell).or_else(http_date).map(|time| (time, time));
        let times = exact.or_else(|| date(cell)).or_else(|| date(&with_month_number(cell)?));
        times.map_or(Self::Unreadable, |(earliest, latest)| Self::Between(earliest, latest))
    }
}

/// Reads Unix time in seconds or milliseconds, or `20270131`. A smaller number may be a duration.
fn number(cell: &str) -> Option<u64> {
    let whole = cell.split_once('.').map_or(cell, |(whole, _)| whole);
    match whole.parse().ok()? {
        date @ 19700101..=99991231 => {
            Some(midnight(date / 10_000, date / 100 % 100, date % 100)? + DAY)
        }
        seconds @ 1_000_000_000..10_000_000_000 => Some(seconds),
        millis @ 1_000_000_000_000..10_000_000_000_000 => Some(millis / 1000),
        _ => None,
    }
}

/// Rewrites a leading `31 Jan 2027`, `31-Jan-2027` or `January 31, 2027` as `2027-1-31`.
fn with_month_number(cell: &str) -> Option<String> {
    const MONTHS: &str =
        "january february march april may june july august september october november december";
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^(\w+)\.?[- ](\w+)[.,]?[- ]([0-9]{4}),?(.*)$"));
    let (_, [first, second, year, time]) = DATE.captures(cell)?.extract();
    let (day, name) = if first.parse::<u8>().is_ok() { (first, second) } else { (second, first) };
    let name = name.to_ascii_lowercase();
    let month = MONTHS.split(' ').position(|month| name.len() >= 3 && month.starts_with(&name))?;
    Some(format!("{year}-{}-{day}{time}", month + 1))
}

/// Reads `2027-01-31`, `31.1.2027` or `1/31/2027`, perhaps with a time and a zone. Returns the
/// earliest and the latest time that may be meant.
fn date(cell: &str) -> Option<(u64, u64)> {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        let date = r"([0-9]{1,4})([-/.])([0-9]{1,2})[-/.]([0-9]{1,4})";
        let time = r"[T ]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:\.[0-9]+)?)? ?([AP]M)?";
        let zone = r"Z|UTC|GMT|([-+])([0-9]{2}):?([0-9]{2})?";
        regex(&format!("(?i-u)^{date}(?:{time}(?:{zone})?)?$"))
    });
    let parts = DATE.captures(cell)?;
    let text = |group| parts.get(group).map_or("", |part| part.as_str());
    let [first, second, third, hour, minute, second_of_minute, zone_hours, zone_minutes] =
        [1, 3, 4, 5, 6, 7, 10, 11].map(|group| text(group).parse::<u64>().unwrap_or(0));
    let days = match (text(1).len(), text(2)) {
        (4, _) => [midnight(first, second, third), None],
        (_, ".") => [midnight(third, second, first), None],
        _ => [midnight(third, second, first), midnight(third, first, second)],
    };
    let days = days.into_iter().flatten();
    let (earliest, latest) = (days.clone().min()?, days.max()?);
    if text(5).is_empty() {
        return Some((earliest + DAY, latest + DAY));
    }
    let hour = match text(8).as_bytes() {
        [b'a' | b'A', _] => hour % 12,
        [b'p' | b'P', _] => hour % 12 + 12,
        _ => hour,
    };
    let offset = 3600 * zone_hours + 60 * zone_minutes;
    let in_utc = |day: u64| {
        let local = day + 3600 * hour + 60 * minute + second_of_minute;
        if text(9) == "-" { Some(local + offset) } else { local.checked_sub(offset) }
    };
    in_utc(earliest).zip(in_utc(latest))
}

/// The start of a day in UTC. `None` if there is no such day.
fn midnight(year: u64, month: u64, day: u64) -> Option<u64> {
    seconds(humantime::parse_rfc3339(&format!("{year:04}-{month:02}-{day:02}T00:00:00Z")).ok()?)
}

fn seconds(time: SystemTime) -> Option<u64> {
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

#[cfg(test)]
mod tests {
    use super::{DAY, Expiry};

    #[test]
    fn each_way_to_write_a_time_gives_the_same_one() {
        // 2021-02-03T00:00:00Z
        const TIME: u64 = 1_612_310_400;
        let cells = "1612310400,1612310400.25,1612310400000,20210202,2021-02-02,2021/2/2,2.2.2021,\
            2021-02-03T00:00:00.000Z,2021-02-03 00:00,2021-02-03 01:00:00+01,3.2.2021 0:00,\
            2021-02-02T18:30:00-05:30,2021-02-03 00:00:00 UTC,2021-02-03 12:00 AM,\
            2021-02-02 11:00 PM-0100";
        let with_names = ["Wed, 03 Feb 2021 00:00:00 GMT", "2 Feb 2021", "February 3, 2021 0:00"];
        for cell in cells.split(',').chain(with_names) {
            assert_eq!(Expiry::parse(cell), Expiry::Between(TIME, TIME), "{cell}");
        }
        for cell in ["2/3/2021", "3/2/2021"] {
            assert_eq!(Expiry::parse(cell), Expiry::Between(TIME + DAY, TIME + 28 * DAY));
        }
        assert_eq!(Expiry::parse("1/31/2021"), Expiry::parse("31/1/2021"));
    }

    #[test]
    fn what_is_no_time_ends_no_row() {
        for cell in ["0", "Never", "0000-00-00 00:00:00", "0001-01-01T00:00:00Z", "1970-01-01"] {
            assert_eq!(Expiry::parse(cell), Expiry::Never, "{cell}");
        }
        for cell in ["30", "86400", "31536000", "next week", "2021-02-30", "1/2/21"] {
            assert_eq!(Expiry::parse(cell), Expiry::Unreadable, "{cell}");
        }
    }
}
