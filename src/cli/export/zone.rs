//! Writing lists as rbldnsd's zone files, so that it answers as bloomgate does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, bail, ensure};

use super::allows::{FinalAllows, PrivateAllows};
use super::is_ranked_by_octets;
use crate::action::Action;
use crate::address::KeyKind;
use crate::config::ZoneSettings;
use crate::engine::{List, Role};
use crate::entry::{
    DatasetId, Effect, Entry, FieldSet, Listing, NameServers, Network, Reach, Soa, Target,
};
use crate::index::{Layered, Record};
use crate::list::Format;

/// A placeholder for the queried name or address, which is `$` in an rbldnsd template.
const SUBJECT: &str = "\0";

/// Where blocks come from: the number of a list, and a data set in it.
type Origin = (usize, DatasetId);

/// The entries of one list.
pub enum Records<'a> {
    Index(&'a Layered),
    Live(Vec<Record<'static>>),
}

impl Records<'_> {
    fn for_each(&self, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        match self {
            Self::Index(index) => index.for_each(|record| visit(&record)),
            Self::Live(records) => records.iter().try_for_each(visit),
        }
    }
}

/// One data set of the output.
#[derive(Default)]
struct Section {
    subzones: BTreeSet<String>,
    ttl: Option<u32>,
    fields: FieldSet,
    origins: BTreeSet<Origin>,
    /// The lines of each code and template.
    blocks: BTreeMap<(Ipv4Addr, String), String>,
}

/// A `!` line of the output: an allow or a `DUNNO`.
struct Exclusion {
    entry: Entry<'static>,
    /// Where a `DUNNO` holds. `None` for an allow, which holds in every section.
    origin: Option<Origin>,
    /// The file and line, for error messages.
    place: String,
}

/// Collects the data sets of one zone file, and prints them.
pub struct ZoneWriter<'a> {
    format: Format,
    lists: &'a [(Records<'a>, List)],
    zone: Option<&'a ZoneSettings>,
    exclusions: Vec<Exclusion>,
    private_allows: PrivateAllows,
    final_allows: FinalAllows,
    /// Whether there is an allow that is not final, and so would lose to a final block.
    has_plain_allows: bool,
    /// The positions of the exclusions that an `ip4set` would split, by their supernets.
    splittable: HashMap<Network, Vec<usize>>,
    /// The data sets by origin, which only a `combined` file keeps apart, and by type.
    sections: BTreeMap<(Option<Origin>, Format), Section>,
    left_out: u64,
}

impl<'a> ZoneWriter<'a> {
    /// Writes the blocks of the zone's lists, or of all, less the allows of all. Returns the number
    /// of entries that the format cannot name.
    pub fn write(
        format: Format,
        lists: &'a [(Records<'a>, List)],
        zone: Option<&'a ZoneSettings>,
    ) -> Result<u64> {
        let (exclusions, private_allows, final_allows, splittable, sections) = Default::default();
        let mut writer = Self {
            format,
            lists,
            zone,
            exclusions,
            private_allows,
            final_allows,
            splittable,
            sections,
            has_plain_allows: false,
            left_out: 0,
        };
        for roles in [&[Role::Allow, Role::Stop][..], &[Role::Block]] {
            for (number, (records, list)) in lists.iter().enumerate() {
                records.for_each(|record| match list.role_of(&record.entry.effect) {
                    role if roles.contains(&role) => {
                        writer.add(number, role, record).with_context(|| {
                            format!("{}: `{}`", list.cite(record).place(), record.entry)
                        })
                    }
                    _ => Ok(()),
                })?;
            }
        }
        // Everything is checked first, so that a refusal leaves no half of a zone behind.
        let exclusions = (writer.sections.iter())
            .map(|((_, kind), section)| writer.exclusions_of(*kind, section))
            .collect::<Result<Vec<_>>>()?;
        writer.print(&exclusions, &mut io::BufWriter::new(io::stdout().lock()))?;
        Ok(writer.left_out)
    }

    /// Whether the zone lists the blocks of this list.
    fn is_published(&self, list: &List) -> bool {
        let names = self.zone.and_then(|zone| zone.lists.as_ref());
        names.is_none_or(|names| names.contains(&list.rules().name))
    }

    /// Adds an entry of list `number`. All allows and `DUNNO`s must be added before any block.
    fn add(&mut self, number: usize, role: Role, record: &Record) -> Result<()> {
        let (list, entry) = (&self.lists[number].1, &record.entry);
        if role != Role::Allow && !self.is_published(list) {
            return Ok(());
        }
        let only_logs = list.rules().action == Action::Log
            || matches!(entry.effect, Effect::Access(Action::Log, _));
        let is_for_all = entry.conditions.is_empty()
            && list.verified(entry).is_none()
            && list.rules().recipients.is_empty();
        let Some(kind) = self.kind_for(entry).filter(|_| is_for_all && !only_logs) else {
            self.left_out += 1;
            return Ok(());
        };
        match (role, list.rules().is_final) {
            (Role::Allow, true) => self.final_allows.add(entry)?,
            (Role::Allow, false) => self.has_plain_allows = true,
            (Role::Block, false) if self.final_allows.cancel(entry)? => return Ok(()),
            (Role::Block, true) => ensure!(
                !self.has_plain_allows,
                "it is final, which a zone file cannot say; export its list by itself with --name"
            ),
            _ => {}
        }
        let origin =
            (number, entry.zone_value.as_ref().and_then(|it| it.dataset_in(record.source)));
        if role != Role::Block {
            if let Target::Network(network) = entry.target
                && !(network.is_cidr() && (network.prefix_len() % 8 == 0 || !network.is_ipv4()))
            {
                self.splittable.entry(network.supernet()).or_default().push(self.exclusions.len());
            }
            if !self.is_published(list) {
                self.private_allows.add(self.exclusions.len(), &entry.target);
            }
            let (entry, place) =
                (entry.clone().into_owned(), list.cite(record).place().to_string());
            let origin = (role == Role::Stop).then_some(origin);
            self.exclusions.push(Exclusion { entry, origin, place });
            return Ok(());
        }
        self.check_nesting(kind, origin, entry)?;
        self.private_allows.reveal_within(&entry.target);
        let (is_combined, dataset) = (self.format == Format::Combined, list.dataset_of(record));
        let section = self.sections.entry((is_combined.then_some(origin), kind)).or_default();
        if section.origins.insert(origin) {
            section.subzones.extend(dataset.subzones().map(String::from));
            ensure!(
                is_combined || section.subzones.iter().all(String::is_empty),
                "it stands in a subzone; use --as combined"
            );
        }
        let Listing { code, text, ttl } = list.listing(record, Some(SUBJECT));
        section.ttl = section.ttl.or(ttl);
        section.fields.insert(entry.field);
        let lines = section.blocks.entry((code, template(&text))).or_default();
        lines.extend(words(kind, &entry.target, false)?.iter().flat_map(|word| [word, "\n"]));
        ensure!(
            section.blocks.len() == 1 || !matches!(kind, Format::Ip4tset | Format::Ip6tset),
            "an {} has one code and text for all entries; use --as {}",
            name_of(kind),
            name_of(family(kind))
        );
        Ok(())
    }

    /// The type of data set that takes the entry. `None` if the format or the zone has none for it.
    fn kind_for(&self, entry: &Entry) -> Option<Format> {
        let is_ipv4 = match &entry.target {
            Target::Network(network) => Some(network.is_ipv4()),
            Target::Key(key, _) if key.kind() == KeyKind::Domain => None,
            Target::Hash(..) if entry.zone_value.is_some() => None,
            _ => return None,
        };
        let fields = |it: &ZoneSettings| is_ipv4.map_or(it.name_fields, |_| it.address_fields);
        if !self.zone.map_or(FieldSet::ALL, fields).contains(entry.field) {
            return None;
        }
        Some(match (self.format, is_ipv4) {
            (Format::Dnset | Format::Combined, None) => Format::Dnset,
            (Format::Combined, Some(true)) if is_ranked_by_octets(entry) => Format::Ip4set,
            (Format::Ip4set, Some(true)) => Format::Ip4set,
            (Format::Ip4trie | Format::Combined, Some(true)) => Format::Ip4trie,
            (Format::Ip4tset, Some(true)) => Format::Ip4tset,
            (Format::Ip6trie | Format::Combined, Some(false)) => Format::Ip6trie,
            (Format::Ip6tset, Some(false)) => Format::Ip6tset,
            _ => return None,
        })
    }

    /// Fails if the block lies in an exclusion that this type of data set would rank differently.
    fn check_nesting(&self, kind: Format, origin: Origin, block: &Entry) -> Result<()> {
        let Target::Network(inner) = block.target else { return Ok(()) };
        let lengths = (0..=inner.prefix_len()).filter(|_| !self.splittable.is_empty());
        let around =
            lengths.filter_map(|length| self.splittable.get(&inner.block(length))).flatten();
        for Exclusion { entry, origin: own, place } in around.map(|&at| &self.exclusions[at]) {
            let Target::Network(outer) = entry.target else { continue };
            let was_by_octets = own.is_some() && is_ranked_by_octets(entry);
            let is_kept = match kind {
                Format::Ip4set => was_by_octets,
                _ => !was_by_octets && outer.is_cidr(),
            };
            ensure!(
                is_kept
                    || own.is_some_and(|it| it != origin)
                    || outer == inner
                    || !outer.covers(&inner),
                "it lies within the exception `{entry}` ({place}), and an {} would rank the two \
                 otherwise; use --as combined, or write the exception around it",
                name_of(kind)
            );
        }
        Ok(())
    }

    /// Formats the `!` lines that a section needs.
    fn exclusions_of(&self, kind: Format, section: &Section) -> Result<String> {
        let mut lines = String::new();
        let needed =
            self.exclusions.iter().enumerate().filter(|it| !self.private_allows.hides(it.0));
        for (_, Exclusion { entry, origin, place }) in needed {
            let is_of_family = self.kind_for(entry).is_some_and(|own| family(own) == family(kind));
            let applies = origin.is_none_or(|origin| section.origins.contains(&origin));
            if is_of_family && applies && section.fields.contains(entry.field) {
                ensure!(
                    origin.is_none() || section.origins.len() == 1,
                    "{place}: `{entry}` would end the search in the other lists too; use --as combined"
                );
                let words = words(kind, &entry.target, true);
                let words = words.with_context(|| format!("{place}: `{entry}`"))?;
                lines.extend(words.iter().flat_map(|word| ["!", word, "\n"]));
            }
        }
        Ok(lines)
    }

    fn print(&self, exclusions: &[String], out: &mut impl Write) -> io::Result<()> {
        self.print_settings(out)?;
        for (((_, kind), section), exclusions) in self.sections.iter().zip(exclusions) {
            if self.format == Format::Combined {
                let names = section.subzones.iter().map(|it| if it.is_empty() { "@" } else { it });
                writeln!(
                    out,
                    "$DATASET {} {}",
                    name_of(*kind),
                    names.collect::<Vec<_>>().join(" ")
                )?;
            }
            let ttl = section.ttl.or(self.zone.map(|zone| zone.ttl));
            ttl.iter().try_for_each(|ttl| writeln!(out, "$TTL {ttl}"))?;
            // Of two lines for one network, a trie keeps the first.
            out.write_all(exclusions.as_bytes())?;
            for ((code, text), lines) in &section.blocks {
                match lines.trim_end() {
                    line if !line.contains('\n') && section.blocks.len() > 1 => {
                        writeln!(out, "{line} :{code}:{text}")?;
                    }
                    lines => writeln!(out, ":{code}:{text}\n{lines}")?,
                }
            }
        }
        out.flush()
    }

    /// Prints the `$SOA`, `$NS` and `$TIMESTAMP` lines.
    fn print_settings(&self, out: &mut impl Write) -> io::Result<()> {
        let lists = self.lists.iter().map(|it| &it.1).filter(|list| self.is_published(list));
        let trusted = || lists.clone().filter(|list| list.is_trusted()).map(List::zone_data);
        if let Some(soa) = trusted().find_map(|it| it.soa.as_ref()) {
            let Soa { ttl, primary, contact, serial, timers } = soa;
            let timers = timers.map(|seconds| seconds.to_string()).join(" ");
            writeln!(out, "$SOA {ttl} {primary} {contact} {serial} {timers}")?;
        }
        if let Some(NameServers { ttl, names }) = trusted().find_map(|it| it.name_servers.as_ref())
        {
            writeln!(out, "$NS {ttl} {}", names.join(" "))?;
        }
        if let Some(at) = lists.clone().filter_map(|list| list.zone_data().expires).min() {
            let time = humantime::format_rfc3339_seconds(at).to_string();
            writeln!(out, "$TIMESTAMP 0 {}", time.replace(['-', 'T'], ":").trim_end_matches('Z'))?;
        }
        Ok(())
    }
}

/// Turns a text back into an rbldnsd template: [`SUBJECT`] becomes `$`, and `$` is escaped.
fn template(text: &str) -> String {
    let text = text.replace('$', "$$").replace(SUBJECT, "$").replace(char::is_control, " ");
    if text.starts_with('=') { format!("={text}") } else { text }
}

/// The target as this type of data set writes it, on one line or several.
fn words(kind: Format, target: &Target, is_excluded: bool) -> Result<Vec<String>> {
    let network = match target {
        Target::Key(key, Reach::Itself) => return Ok(vec![key.to_string()]),
        Target::Key(key, Reach::Subdomains) => return Ok(vec![format!("*.{key}")]),
        Target::Key(key, Reach::Both) => return Ok(vec![format!(".{key}")]),
        Target::Hash(digest, _) => {
            return Ok(vec![digest.dns_label(), digest.dns_label() + "._email"]);
        }
        Target::Network(network) => network,
        _ => unreachable!("no type of data set takes it"),
    };
    let (first, last, is_single) = (network.first(), network.last(), network.span() == 0);
    Ok(vec![match (kind, first) {
        (Format::Ip4tset, _) if is_single && !is_excluded => first.to_string(),
        (Format::Ip4tset, _) => bail!("an ip4tset holds single addresses alone; use --as ip4trie"),
        (Format::Ip6tset, _) if is_single && is_excluded => first.to_string(),
        (Format::Ip6tset, IpAddr::V6(start))
            if !is_excluded && network.is_cidr() && network.prefix_len() == 64 =>
        {
            let [a, b, c, d, ..] = start.segments();
            format!("{a:x}:{b:x}:{c:x}:{d:x}")
        }
        (Format::Ip6tset, _) => {
            bail!("an ip6tset lists /64s and excludes single addresses; use --as ip6trie")
        }
        // An `ip4set` refuses /0.
        (Format::Ip4set, _) if network.prefix_len() == 0 => format!("{first}-{last}"),
        _ if kind == Format::Ip4set || network.is_cidr() => network.to_string(),
        _ => return Ok(network.cidr_blocks().map(|block| block.to_string()).collect()),
    }])
}

fn name_of(kind: Format) -> String {
    format!("{kind:?}").to_lowercase()
}

/// The most general type of data set for the same sort of entries: names, IPv4 or IPv6.
fn family(kind: Format) -> Format {
    match kind {
        Format::Ip4set | Format::Ip4tset => Format::Ip4trie,
        Format::Ip6tset => Format::Ip6trie,
        other => other,
    }
}
