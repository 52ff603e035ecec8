//! rbldnsd's zone files: entries with their DNS answers, exclusions and `$` settings.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::address::{Digest, Key};
use crate::entry::{
    DatasetKind, DefaultValue, Effect, Entry, EntryError, NameServers, Network, NetworkError,
    Reach, Soa, Target, ZoneSetting, ZoneValue,
};
use crate::list::words::{split_word, trim};
use crate::list::{Cause, Concern, FileError, Format, Item, Out, network};

/// The most default values that entries refer to. Settings stay in memory, so further ones are
/// stored with each entry.
const MAX_SHARED_DEFAULTS: u32 = 1000;
const MAX_SETTINGS: u32 = 10_000;
/// The most bytes in one string of a TXT record.
const MAX_TEXT_BYTES: usize = 255;
const MAX_NAME_SERVERS: usize = 32;

/// Whether the line is a setting such as `$TTL 60`, or a default value such as `:127.0.0.2:Listed`.
pub fn is_setting(line: &str) -> bool {
    line.starts_with('$') || line.starts_with(':') && !line.starts_with("::")
}

/// What follows the `$` of a setting, which may hide from other programs behind `#`, `;` or `:`.
fn after_dollar(line: &str) -> Option<&str> {
    line.strip_prefix(['#', ';', ':']).unwrap_or(line).strip_prefix('$')
}

pub fn is_dataset_line(line: &str) -> bool {
    after_dollar(trim(line)).is_some_and(|it| split_word(it).0.eq_ignore_ascii_case("DATASET"))
}

/// The data set, default value and limits that the lines so far have set.
#[derive(Clone)]
pub struct State {
    is_combined: bool,
    /// How entries are read here, or why they are not.
    kind: Result<DatasetKind, Cause>,
    datasets: u32,
    defaults: u32,
    settings: u32,
    default: CurrentDefault,
    /// The most addresses that an IPv4 entry may hold.
    max_range: u64,
    /// Set by a `$TIMESTAMP` in the future, for which the whole file is refused.
    is_from_future: bool,
}

#[derive(Clone)]
enum CurrentDefault {
    None,
    /// The last [`ZoneSetting::Default`].
    Shared,
    /// A default value past [`MAX_SHARED_DEFAULTS`], which is copied into each entry.
    Inline(Arc<DefaultValue>),
}

impl State {
    /// `None` for a format that is not rbldnsd's.
    pub fn new(format: Format) -> Option<Self> {
        let is_combined = format == Format::Combined;
        let kind = if is_combined { Err(Cause::NoDataset) } else { Ok(format.dataset_kind()?) };
        Some(Self {
            is_combined,
            kind,
            datasets: 0,
            defaults: 0,
            settings: 0,
            default: CurrentDefault::None,
            max_range: u64::MAX,
            is_from_future: false,
        })
    }

    /// Whether reading the line at the start of `text` could change the state.
    pub fn may_change(text: &[u8]) -> bool {
        !text.first().is_some_and(|byte| byte.is_ascii_alphanumeric() || b".*!".contains(byte))
    }

    /// Fails if the settings so far are a reason to refuse the whole file.
    pub fn check(&self) -> Result<(), FileError> {
        match self {
            Self { is_from_future: true, .. } => Err(FileError::FutureZone),
            _ if self.settings > MAX_SETTINGS => Err(FileError::TooManySettings(MAX_SETTINGS)),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn read(&mut self, out: &mut Out) -> Result<(), Cause> {
        let line = out.text;
        match after_dollar(line) {
            Some(setting) => match self.read_setting(setting, out) {
                // Such as `#$Id$`.
                Err(Cause::UnknownSetting) if line.starts_with(['#', ';']) => Ok(()),
                outcome => outcome,
            },
            None if line.is_empty() || line.starts_with(['#', ';']) => Ok(()),
            None if is_setting(line) => self.read_default(out),
            None => self.read_entry(out),
        }
    }

    fn set(&mut self, setting: ZoneSetting, out: &mut Out) {
        self.settings += 1;
        (out.sink)(out.number, Item::Setting(setting));
    }

    fn read_default(&mut self, out: &mut Out) -> Result<(), Cause> {
        let kind = self.kind.clone()?;
        let (code, text) = parse_value(out.text)?;
        let text = text.unwrap_or_default().into();
        let value = DefaultValue { code: code.ok_or(Cause::ZoneValue)?, text };
        let is_first = matches!(self.default, CurrentDefault::None);
        if kind == DatasetKind::Trivial && !is_first {
            out.skip("a second default value, which a tset ignores");
        } else if self.defaults < MAX_SHARED_DEFAULTS || is_first {
            (self.default, self.defaults) = (CurrentDefault::Shared, self.defaults + 1);
            self.set(ZoneSetting::Default(value), out);
        } else {
            self.default = CurrentDefault::Inline(value.into());
            out.skip("a default value");
        }
        Ok(())
    }

    #[inline]
    fn read_entry(&self, out: &mut Out) -> Result<(), Cause> {
        let kind = self.kind.clone()?;
        let (line, effect) = match out.text.strip_prefix('!') {
            Some(excluded) => (excluded.trim_ascii_start(), Effect::Stop),
            None => (out.text, Effect::Listed),
        };
        let (word, rest) = line.split_at(end_of_target(line));
        let mut value =
            ZoneValue { kind, dataset: self.datasets, default: 0, code: None, text: None };
        // An entry with a faulty value still counts, with the default one.
        let mut outcome = Ok(());
        if effect == Effect::Listed && kind != DatasetKind::Trivial {
            match parse_value(rest.trim_ascii_start()) {
                Ok((code, text)) => (value.code, value.text) = (code, text.map(Cow::from)),
                Err(cause) => outcome = Err(cause),
            }
            match &self.default {
                CurrentDefault::None => {}
                CurrentDefault::Shared => value.default = self.defaults,
                CurrentDefault::Inline(default) => {
                    value.code.get_or_insert(default.code);
                    value.text.get_or_insert(Cow::Borrowed(&default.text));
                }
            }
        }
        let mut emit = |target| {
            let (effect, zone_value) = (effect.clone(), Some(value.clone()));
            out.in_each_field(Entry { effect, zone_value, ..Entry::listed(target) })
        };
        if kind != DatasetKind::Names {
            let network = network::parse_abbreviated(word).map_err(EntryError::from)?;
            if network.is_ipv4() && network.span() >= self.max_range.into() {
                return Err(Cause::MaxRange);
            }
            return emit(Target::Network(network)).and(outcome);
        }
        match parse_name(word)? {
            // Emit two entries: an entry must print as a line, and none names a top-level domain
            // together with its subdomains.
            Target::Key(key, Reach::Both) if !key.as_str().contains('.') => {
                emit(Target::Key(key.clone(), Reach::Itself))?;
                emit(Target::Key(key, Reach::Subdomains))?;
            }
            target => emit(target)?,
        }
        outcome
    }

    fn read_setting(&mut self, line: &str, out: &mut Out) -> Result<(), Cause> {
        let (name, rest) = split_word(line);
        let words: Vec<_> =
            rest.split_ascii_whitespace().take_while(|it| !it.starts_with(['#', ';'])).collect();
        let setting = match &*name.to_ascii_uppercase() {
            "SOA" => parse_soa(&words)
                .map(ZoneSetting::Soa)
                .ok_or("$SOA TTL SERVER CONTACT SERIAL REFRESH RETRY EXPIRE MINIMUM"),
            "NS" | "NAMESERVER" => {
                parse_name_servers(&words).map(ZoneSetting::NameServers).ok_or("$NS TTL SERVER...")
            }
            "TTL" => only(&words).and_then(parse_seconds).map(ZoneSetting::Ttl).ok_or("$TTL 35m"),
            "DATASET" => return self.read_dataset(&words, out),
            "TIMESTAMP" => return self.read_timestamp(&words, out),
            "MAXRANGE4" => {
                let size = only(&words).and_then(parse_range_size);
                self.max_range = self.max_range.min(size.ok_or(Cause::Setting("$MAXRANGE4 /24"))?);
                out.skip("a limit on the size of networks");
                return Ok(());
            }
            _ => match name.parse() {
                Ok('0'..='9' | '=') if rest.is_empty() => Err("$1 TEXT"),
                Ok(name @ ('0'..='9' | '=')) => Ok(ZoneSetting::Variable(name, cut(rest).into())),
                _ => return Err(Cause::UnknownSetting),
            },
        };
        self.set(setting.map_err(Cause::Setting)?, out);
        Ok(())
    }

    fn read_dataset(&mut self, words: &[&str], out: &mut Out) -> Result<(), Cause> {
        if !self.is_combined {
            return Err(Cause::NotCombined);
        }
        let fault = Cause::Setting("$DATASET TYPE SUBZONE..., with @ for the zone itself");
        (self.kind, self.default) = (Err(Cause::NoDataset), CurrentDefault::None);
        let [kind, names @ ..] = words else { return Err(fault) };
        let kind = kind.split(':').next().unwrap_or(kind);
        if kind == "generic" || kind == "acl" {
            self.kind = Err(Cause::OtherDataset);
            // Start a data set all the same, so that the settings that follow do not go to the one
            // before it.
            self.datasets += 1;
            self.set(ZoneSetting::Dataset(Vec::new()), out);
            return Ok(());
        }
        let format = <Format as clap::ValueEnum>::from_str(kind, true).ok();
        let subzone = |name: &&str| if *name == "@" { Some(String::new()) } else { dns_name(name) };
        let subzones = names.iter().map(subzone).collect::<Option<Vec<_>>>();
        let (kind, subzones) = (format.and_then(Format::dataset_kind))
            .zip(subzones.filter(|all| !all.is_empty()))
            .ok_or(fault)?;
        (self.kind, self.datasets) = (Ok(kind), self.datasets + 1);
        self.set(ZoneSetting::Dataset(subzones), out);
        Ok(())
    }

    fn read_timestamp(&mut self, words: &[&str], out: &mut Out) -> Result<(), Cause> {
        let times = || {
            let (made, expires) = match *words {
                [made] => (parse_time(made)?, "-"),
                [made, expires] => (parse_time(made)?, expires),
                _ => return None,
            };
            Some(match expires.strip_prefix('+') {
                Some(age) => (made, Some(made? + Duration::from_secs(parse_seconds(age)?.into()))),
                None => (made, parse_time(expires)?),
            })
        };
        let (made, expires) = times().ok_or(Cause::Setting("$TIMESTAMP 2026:01:31:12:00 +2d"))?;
        let now = SystemTime::now();
        self.is_from_future |= made.is_some_and(|made| made > now);
        match expires {
            Some(at) => self.set(ZoneSetting::Expires(at), out),
            None => out.skip("a time stamp"),
        }
        if expires.is_some_and(|at| at < now) {
            out.notice(Concern::ExpiredZone);
        }
        Ok(())
    }
}

/// Where a line's target ends. A value may touch it, unless the colon is part of an IPv6 address.
#[inline]
fn end_of_target(line: &str) -> usize {
    let bytes = line.as_bytes();
    let end = bytes.iter().position(|byte| b" \t#;".contains(byte)).unwrap_or(bytes.len());
    let Some(first) = memchr::memchr(b':', &bytes[..end]) else { return end };
    let start = line[..first].find('.').or(line[..end].find('/'));
    start.and_then(|at| Some(at + line[at..end].find(':')?)).unwrap_or(end)
}

/// Reads a `dnset` name: `name` is that name alone, `*.name` its subdomains and `.name` both. Lists
/// of link hosts write IP addresses backwards, as they are asked for, and lists of mailboxes their
/// hashes.
#[inline]
fn parse_name(word: &str) -> Result<Target<'_>, Cause> {
    if let Some(digest) = Digest::from_dns_name(word) {
        return Ok(Target::Hash(digest, Reach::Both));
    }
    let (name, reach) = match (word.strip_prefix("*."), word.strip_prefix('.')) {
        (Some(parent), _) => (parent, Reach::Subdomains),
        (_, Some(name)) => (name, Reach::Both),
        _ => (word, Reach::Itself),
    };
    Key::domain(name).map(|key| Target::Key(key, reach)).or_else(|error| {
        let forwards = name.rsplit('.').collect::<Vec<_>>().join(".");
        let is_meant = |network: &Network| match network.span() {
            0 => reach != Reach::Subdomains,
            _ => reach != Reach::Itself,
        };
        let ipv4 = network::parse_start(&forwards).filter(Network::is_ipv4);
        let network = ipv4.into_iter().chain(parse_nibbles(&forwards)).find(is_meant);
        network.map(Target::Network).ok_or(error.into())
    })
}

/// Reads the start of an IPv6 address in nibbles, such as `2.0.0.1.0.d.b.8`.
fn parse_nibbles(text: &str) -> Option<Network> {
    let digits: String =
        text.split('.').map(|it| it.parse::<char>().ok()).collect::<Option<_>>()?;
    let start = Ipv6Addr::from_bits(u128::from_str_radix(&format!("{digits:0<32}"), 16).ok()?);
    let length = u8::try_from(4 * digits.len()).ok().filter(|_| !digits.starts_with('+'))?;
    Some(ipnet::IpNet::new(start.into(), length).ok()?.into())
}

/// Reads `:CODE:TEXT`, `:CODE`, `TEXT`, a comment, or nothing.
#[inline]
fn parse_value(text: &str) -> Result<(Option<Ipv4Addr>, Option<&str>), Cause> {
    let Some(value) = text.strip_prefix(':') else {
        return Ok((None, (!text.is_empty() && !text.starts_with(['#', ';'])).then(|| cut(text))));
    };
    let (code, text) = value.split_once(':').map_or((value, None), |it| (it.0, Some(it.1)));
    let code = parse_code(code.trim_ascii_end()).map_err(|_| Cause::ZoneValue)?;
    Ok((Some(code), text.map(|text| cut(text.trim_ascii_start()))))
}

/// Reads the address of an A record. `3` is `127.0.0.3`, and so are `127.3` and `127.0.3`.
pub fn parse_code(text: &str) -> Result<Ipv4Addr, NetworkError> {
    let octets = text.split('.').map(|octet| octet.parse().map_err(|_| NetworkError::Syntax));
    Ok(match octets.collect::<Result<smallvec::SmallVec<[u8; 4]>, _>>()?[..] {
        ref all if all.iter().all(|&octet| octet == 0) => return Err(NetworkError::Syntax),
        [last] => Ipv4Addr::new(127, 0, 0, last),
        [a, last] => Ipv4Addr::new(a, 0, 0, last),
        [a, b, last] => Ipv4Addr::new(a, b, 0, last),
        [a, b, c, last] => Ipv4Addr::new(a, b, c, last),
        _ => return Err(NetworkError::Syntax),
    })
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

fn only<'a>(words: &[&'a str]) -> Option<&'a str> {
    if let [word] = words { Some(word) } else { None }
}

fn dns_name(word: &str) -> Option<String> {
    Some(Key::domain(word).ok()?.as_str().to_owned())
}

fn parse_soa(words: &[&str]) -> Option<Soa> {
    let [ttl, primary, contact, serial, refresh, retry, expire, minimum] = *words else {
        return None;
    };
    let [refresh, retry, expire, minimum] = [refresh, retry, expire, minimum].map(parse_seconds);
    // The first label is a user's name, in which a dot is escaped.
    dns_name(&contact.replace("\\.", "-").replace(['+', '@'], "-"))?;
    Some(Soa {
        ttl: parse_seconds(ttl)?,
        primary: dns_name(primary)?,
        contact: contact.into(),
        serial: serial.parse().ok()?,
        timers: [refresh?, retry?, expire?, minimum?],
    })
}

/// Reads `TTL SERVER...`. A minus sign switches a server off.
fn parse_name_servers(words: &[&str]) -> Option<NameServers> {
    let (ttl, names) = words.split_first()?;
    let names = names.iter().filter(|name| !name.starts_with('-')).take(MAX_NAME_SERVERS);
    let names: Vec<_> = names.map(|name| dns_name(name)).collect::<Option<_>>()?;
    (!names.is_empty()).then_some(NameServers { ttl: parse_seconds(ttl)?, names })
}

/// Reads a number, perhaps with one of the units s, m, h, d and w.
fn parse_seconds(word: &str) -> Option<u32> {
    let length = word.trim_end_matches(char::is_alphabetic).len();
    let unit = match &*word[length..].to_ascii_lowercase() {
        "" | "s" => 1,
        "m" => 60,
        "h" => 3600,
        "d" => 24 * 3600,
        "w" => 7 * 24 * 3600,
        _ => return None,
    };
    word[..length].parse::<u32>().ok()?.checked_mul(unit)
}

/// Reads `256` or `/24` as a number of addresses.
fn parse_range_size(word: &str) -> Option<u64> {
    match word.strip_prefix('/') {
        Some(length) => Some(1 << Ipv4Addr::BITS.checked_sub(length.parse().ok()?)?),
        None => word.parse().ok().filter(|&size| size > 0),
    }
}

/// Reads `yyyy:mm:dd[:hh[:mi[:ss]]]` in UTC, with colons, dashes or neither. `0` and `-` give
/// `Some(None)`, for no time.
fn parse_time(word: &str) -> Option<Option<SystemTime>> {
    if matches!(word, "0" | "-") {
        return Some(None);
    }
    let (mut rest, mut numbers) = (word, [0; 6]);
    for (number, width) in numbers.iter_mut().zip([4, 2, 2, 2, 2, 2]) {
        if !rest.is_empty() {
            let digits = rest.bytes().take(width).take_while(u8::is_ascii_digit).count();
            *number = rest[..digits].parse().ok()?;
            rest = rest[digits..].strip_prefix([':', '-']).unwrap_or(&rest[digits..]);
        }
    }
    let [year, month, day, hour, minute, second]: [u32; 6] = numbers;
    let text = format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z");
    humantime::parse_rfc3339(&text).ok().filter(|_| rest.is_empty()).map(Some)
}
