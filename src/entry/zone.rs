//! What a zone file of rbldnsd says besides its targets: DNS answers, data sets and `$` settings.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::clock::unix_time;

/// A TXT record is cut to this length, as by rbldnsd.
pub const MAX_TXT_BYTES: usize = 254;

/// The types of data set, as far as they answer differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DatasetKind {
    /// `ip4set`, which ranks a network by the whole octets that it leaves open.
    Octets,
    /// `ip4trie` and `ip6trie`.
    Prefixes,
    /// `ip4tset` and `ip6tset`, whose first default value holds for all entries.
    Trivial,
    /// `dnset`
    Names,
}

impl DatasetKind {
    /// All variants, in the order of the numbers that indexes store.
    pub const ALL: [Self; 4] = [Self::Octets, Self::Prefixes, Self::Trivial, Self::Names];
}

/// The DNS answer of one entry. It refers to a default value by number, which keeps records small.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ZoneValue<'a> {
    pub kind: DatasetKind,
    /// The number of the entry's `$DATASET` line in the file, from 1. Zero if the file has none.
    pub dataset: u32,
    /// The number of the entry's [`ZoneSetting::Default`] in the file, from 1. Zero for none.
    pub default: u32,
    /// The address of the A record. `None` takes the default value's.
    pub code: Option<Ipv4Addr>,
    /// The template of the TXT record; empty for no record. `None` takes the default value's.
    pub text: Option<Cow<'a, str>>,
}

impl ZoneValue<'_> {
    pub fn into_owned(self) -> ZoneValue<'static> {
        ZoneValue { text: self.text.map(|text| text.into_owned().into()), ..self }
    }

    /// The data set of an entry in this source. All files without `$DATASET` lines share one
    /// data set.
    pub fn dataset_in(&self, source: u32) -> DatasetId {
        (self.dataset > 0).then_some((source, self.dataset))
    }
}

/// One answer of a DNS zone: an A record, and a TXT record unless the text is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub code: Ipv4Addr,
    pub text: String,
    /// The TTL. `None` takes the zone's.
    pub ttl: Option<u32>,
}

/// The number of a source, and that of a `$DATASET` line in it. `None` is the shared data set.
pub type DatasetId = Option<(u32, u32)>;

/// A line of a zone file that is no entry. Times are in seconds, and a TTL of zero is the default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ZoneSetting {
    Soa(Soa),
    NameServers(NameServers),
    Ttl(u32),
    /// `$0` to `$9`, or `$=`.
    Variable(char, String),
    Default(DefaultValue),
    /// Begins a data set that answers in these subzones. The zone itself is the empty name.
    Dataset(Vec<String>),
    Expires(SystemTime),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Soa {
    pub ttl: u32,
    pub primary: String,
    /// The administrator's mailbox, written as a domain name.
    pub contact: String,
    /// The serial number. Zero stands for the time of loading.
    pub serial: u32,
    /// Refresh, retry, expire, and how long a miss is remembered.
    pub timers: [u32; 4],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameServers {
    pub ttl: u32,
    pub names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DefaultValue {
    pub code: Ipv4Addr,
    pub text: String,
}

/// The settings of all files of a list, put together.
#[derive(Debug, Default)]
pub struct ZoneData {
    pub soa: Option<Soa>,
    pub name_servers: Option<NameServers>,
    pub expires: Option<SystemTime>,
    /// The data set of entries and settings that stand under no `$DATASET`.
    common: Dataset,
    /// The other data sets, and the default values, by source and number.
    datasets: BTreeMap<(u32, u32), Dataset>,
    defaults: BTreeMap<(u32, u32), DefaultValue>,
}

/// The settings of one data set.
#[derive(Clone, Debug, Default)]
pub struct Dataset {
    /// The subzones that its `$DATASET` line names. `None` outside a `combined` file.
    subzones: Option<Vec<String>>,
    pub ttl: Option<u32>,
    variables: BTreeMap<char, String>,
    first_default: Option<DefaultValue>,
}

impl ZoneData {
    /// Combines the settings, which come with the number of their source and in file order.
    pub fn new<'a>(settings: impl Iterator<Item = (u32, &'a ZoneSetting)>) -> Self {
        let (mut data, mut file, mut datasets, mut defaults) = (Self::default(), 0, 0, 0);
        for (source, setting) in settings {
            if source != file {
                (file, datasets, defaults) = (source, 0, 0);
            }
            let or_common = |ttl| if ttl == 0 { data.common.ttl.unwrap_or(0) } else { ttl };
            match setting.clone() {
                ZoneSetting::Soa(soa) => {
                    let now = unix_time() as u32;
                    let serial = if soa.serial == 0 { now } else { soa.serial };
                    data.soa.get_or_insert(Soa { ttl: or_common(soa.ttl), serial, ..soa });
                }
                ZoneSetting::NameServers(NameServers { ttl, names }) => {
                    data.name_servers.get_or_insert(NameServers { ttl: or_common(ttl), names });
                }
                ZoneSetting::Expires(at) => {
                    data.expires = Some(data.expires.map_or(at, |other| other.min(at)));
                }
                ZoneSetting::Dataset(subzones) => {
                    datasets += 1;
                    let dataset = Dataset { subzones: Some(subzones), ..data.common.clone() };
                    data.datasets.insert((file, datasets), dataset);
                }
                ZoneSetting::Ttl(ttl) => {
                    data.dataset_mut((file, datasets)).ttl = (ttl > 0).then_some(ttl)
                }
                ZoneSetting::Variable(name, text) => {
                    data.dataset_mut((file, datasets)).variables.entry(name).or_insert(text);
                }
                ZoneSetting::Default(value) => {
                    defaults += 1;
                    data.dataset_mut((file, datasets)).first_default.get_or_insert(value.clone());
                    data.defaults.insert((file, defaults), value);
                }
            }
        }
        data
    }

    fn dataset_mut(&mut self, id: (u32, u32)) -> &mut Dataset {
        self.datasets.get_mut(&id).unwrap_or(&mut self.common)
    }

    pub fn dataset(&self, id: DatasetId) -> &Dataset {
        id.and_then(|id| self.datasets.get(&id)).unwrap_or(&self.common)
    }

    /// The subzones that `$DATASET` lines name, with repeats.
    pub fn subzones(&self) -> impl Iterator<Item = &str> {
        self.datasets.values().flat_map(Dataset::subzones)
    }

    /// The code and the template of an entry, with its default value filled in.
    pub fn complete<'a>(
        &'a self,
        value: &'a ZoneValue,
        source: u32,
    ) -> (Option<Ipv4Addr>, &'a str) {
        let default = match value.kind {
            DatasetKind::Trivial => self.dataset(value.dataset_in(source)).first_default.as_ref(),
            _ => self.defaults.get(&(source, value.default)),
        };
        let text = value.text.as_deref().or(default.map(|it| &*it.text));
        (value.code.or(default.map(|it| it.code)), text.unwrap_or_default())
    }
}

impl Dataset {
    /// The subzones in which the data set answers. The empty name is the zone itself.
    pub fn subzones(&self) -> impl Iterator<Item = &str> {
        let named = self.subzones.iter().flatten().map(String::as_str);
        named.chain(self.subzones.is_none().then_some(""))
    }

    /// Fills in `own`, an entry's TXT template. `subject` is what a lone `$` stands for.
    pub fn expand(&self, own: &str, subject: &str) -> String {
        let (mut rest, inner) = match (own.strip_prefix('='), self.variables.get(&'=')) {
            (Some(own), _) => (own, own),
            (None, Some(base)) => (&**base, if own.is_empty() { subject } else { own }),
            (None, None) => (own, own),
        };
        let mut text = String::new();
        while let Some((before, after)) =
            rest.split_once('$').filter(|_| text.len() < MAX_TXT_BYTES)
        {
            let (filling, length) = match after.chars().next() {
                Some('$') => ("$", 1),
                Some('=') => (inner, 1),
                Some(digit @ '0'..='9') => {
                    self.variables.get(&digit).map_or(("$", 0), |it| (it, 1))
                }
                _ => (subject, 0),
            };
            text.extend([before, filling]);
            rest = &after[length..];
        }
        text + rest
    }
}
