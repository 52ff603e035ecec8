//! `bloomgate export`: printing lists as canonical lines, as hashes or as a zone file.

mod allows;
mod zone;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::entries;
use super::setup::{Setup, open_catalog, stored_live};
use crate::address::{Digest, HashKind};
use crate::catalog::Catalog;
use crate::config::{ListSettings, Settings};
use crate::engine::{List, ListKind, ListRules};
use crate::entry::{DatasetKind, Effect, Entry, Field, Pattern, Reach, Target, Verified};
use crate::index::{self, IndexError, Layered, Record, Table};
use crate::list::Format;
use crate::live::{Filter, MemTable};
use crate::parallel::{self, ThreadGroup, Turns};
use zone::Records;

#[derive(clap::Args)]
pub struct Args {
    /// Lists, directories of lists, or indexes. With none, the configured lists
    sources: Vec<PathBuf>,
    /// What to print for each address and domain
    #[arg(long = "as", value_name = "FORM", value_enum, default_value = "plain")]
    output: Output,
    /// Leave out globs, regexes and texts, which have no hash
    #[arg(long)]
    without_patterns: bool,
    /// Only the configured list of this name
    #[arg(long)]
    name: Option<String>,
    /// Only what this configured zone lists; for the forms of rbldnsd
    #[arg(long, conflicts_with_all = ["name", "sources"])]
    zone: Option<String>,
    #[command(flatten)]
    setup: Setup,
}

/// The value of `--as`.
#[derive(Clone, Copy)]
enum Output {
    Entries(Form),
    /// A zone file for rbldnsd.
    Zone(Format),
}

impl ValueEnum for Output {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Output>> = LazyLock::new(|| {
            let forms = Form::value_variants().iter().copied().map(Output::Entries);
            let zones = Format::value_variants().iter().copied().filter(|it| it.is_rbldnsd());
            forms.chain(zones.map(Output::Zone)).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Entries(form) => form.to_possible_value(),
            Self::Zone(format) => format.to_possible_value(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Form {
    /// Canonical entries
    Plain,
    /// The first 16 hex digits of SHA-256
    Fingerprints,
    Sha1,
    Sha256,
    /// Raw 8-byte fingerprints, which `--format fingerprints` reads
    Binary,
}

/// Prints lists entry by entry.
struct EntryPrinter {
    form: Form,
    without_patterns: bool,
    /// How many patterns have been left out.
    left_out: AtomicU64,
    /// How many lines of a hashed export have a readable condition or reply text.
    readable: AtomicU64,
}

/// A list that is to be exported.
struct ExportedList {
    rules: ListRules,
    index: Arc<Layered>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        !matches!(args.output, Output::Entries(Form::Binary)) || !io::stdout().is_terminal(),
        "the output is binary; send it to a file with > FILE"
    );
    let (catalog, lists) = open(&args)?;
    for list in lists.iter().filter(|list| !list.index.summary().next_expiry.is_never()) {
        eprintln!(
            "bloomgate: list {} has rows that expire, which an export cannot say; export it again regularly",
            list.rules.name
        );
    }
    let printer = match args.output {
        Output::Zone(format) => return write_zone(&args, format, &catalog, &lists),
        Output::Entries(form) => EntryPrinter {
            form,
            without_patterns: args.without_patterns,
            left_out: 0.into(),
            readable: 0.into(),
        },
    };
    ensure!(args.zone.is_none(), "--zone needs a form of rbldnsd, such as --as combined");
    // Everything is checked first, so that a refusal leaves no half of a list behind.
    check_merge(&lists)?;
    lists.iter().try_for_each(|list| printer.check_form(list))?;
    lists.iter().try_for_each(|list| printer.print(list))?;
    let (left_out, readable) = (printer.left_out.into_inner(), printer.readable.into_inner());
    if left_out > 0 {
        eprintln!("bloomgate: patterns left out: {left_out}");
    }
    if readable > 0 {
        eprintln!(
            "bloomgate: conditions and reply texts have no hash, and may name people; \
             before you share the export, read the lines that have them: {readable}"
        );
    }
    if printer.form != Form::Plain && lists.iter().any(ExportedList::has_networks) {
        eprintln!("bloomgate: networks have no hash, and are printed as they are");
    }
    Ok(ExitCode::SUCCESS)
}

fn write_zone(
    args: &Args,
    format: Format,
    catalog: &Catalog,
    lists: &[ExportedList],
) -> Result<ExitCode> {
    let generation = catalog.current();
    let zones = &generation.settings.dns.zones;
    let zone = args.zone.as_ref().map(|name| {
        let names: Vec<_> = zones.iter().map(|zone| &zone.name).collect();
        let zone = zones.iter().find(|it| it.name.eq_ignore_ascii_case(name.trim_end_matches('.')));
        zone.with_context(|| format!("no zone is named {name:?}; choose from {names:?}"))
    });
    let serving = |it: &ExportedList| {
        let mut all = generation.all_lists().lists().iter();
        all.find(|list| list.rules().name == it.rules.name).cloned()
    };
    let mut lists: Vec<_> =
        lists.iter().filter_map(|it| Some((Records::Index(&it.index), serving(it)?))).collect();
    if zone.is_some() {
        lists.extend(live_lists(&generation.settings)?);
    }
    let left_out = zone::ZoneWriter::write(format, &lists, zone.transpose()?)?;
    if left_out > 0 {
        eprintln!("bloomgate: entries that this form cannot hold are left out: {left_out}");
    }
    Ok(ExitCode::SUCCESS)
}

/// The live entries as up to two lists, since the final ones rank differently.
fn live_lists<'a>(settings: &Settings) -> Result<Vec<(Records<'a>, List)>> {
    let mut by_finality = BTreeMap::<_, Vec<_>>::new();
    entries::for_each(stored_live(&settings.state_dir)?.as_ref(), Filter::default(), |one| {
        // Skip an entry that only a later version, on another node, can parse.
        if let Ok(entry) = one.parsed() {
            by_finality.entry(one.is_final).or_default().push(Record { entry, source: 0, line: 0 });
        }
        Ok(())
    })?;
    let list = |(is_final, records)| {
        let rules = ListRules { is_final, ..settings.live.rules() };
        Ok((Records::Live(records), List::new(rules, Arc::new(MemTable::of(Vec::new())), None)?))
    };
    by_finality.into_iter().map(list).collect()
}

/// Loads the lists that the arguments choose.
fn open(args: &Args) -> Result<(Arc<Catalog>, Vec<ExportedList>)> {
    let mut loader = args.setup.loader();
    loader.lists.extend(args.sources.iter().map(|path| (ListKind::Block, path.clone())));
    let mut settings = loader.load()?;
    if let Some(name) = &args.name {
        let names: Vec<_> = settings.lists.iter().map(|list| list.rules.name.clone()).collect();
        settings.lists.retain(|list| *list.rules.name == **name);
        ensure!(!settings.lists.is_empty(), "no list is named {name:?}; choose from {names:?}");
    } else if matches!(args.output, Output::Entries(_)) && !settings.lists.is_empty() {
        // Leave out DNS-only lists: in one file with the others, their lines would judge mail.
        settings.lists.retain(|list| !list.rules.is_dns_only);
        ensure!(!settings.lists.is_empty(), "every list has dns_only; choose one with --name");
    }
    let lists = settings.lists.clone();
    let catalog = open_catalog(settings, Some(&[]))?;
    let with_index = |ListSettings { rules, .. }| {
        let missing = || format!("feed {} has no copy yet; start the daemon", rules.name);
        Ok(ExportedList { index: catalog.index_of(&rules.name).with_context(missing)?, rules })
    };
    let lists = lists.into_iter().map(with_index).collect::<Result<_>>()?;
    Ok((catalog, lists))
}

/// Refuses lists whose lines would mean something else in one file.
fn check_merge(lists: &[ExportedList]) -> Result<()> {
    if matches!(lists, [one] if one.index.summary().sources.len() < 2 && !one.has_zone_values()) {
        return Ok(());
    }
    let mut files_with_ordered_regexes = BTreeMap::new();
    for (number, ExportedList { rules, index }) in lists.iter().enumerate() {
        let first = &lists[0].rules;
        ensure!(
            (rules.action, rules.is_final, &rules.headers, &rules.recipients)
                == (first.action, first.is_final, &first.headers, &first.recipients),
            "lists {} and {} differ in action, final, headers or recipients, \
             which one file cannot hold; export each with --name",
            first.name,
            rules.name
        );
        index.for_each(|record| {
            let Entry { field, target, effect, .. } = &record.entry;
            let place = || format!("{}:{}", index.source_name(record.source), record.line);
            ensure!(
                lists.len() == 1 || *effect != Effect::Stop,
                "{}: DUNNO would end the search in the other lists too; export each by itself",
                place()
            );
            ensure!(
                *effect != Effect::Stop
                    || record.entry.zone_value.as_ref().is_none_or(|it| it.dataset == 0),
                "{}: the exclusion would hold in the other data sets too; use --as combined",
                place()
            );
            let is_ordered =
                matches!(target, Target::Pattern(Pattern::Regex(_))) && *effect != Effect::Listed;
            let file = (number, record.source);
            ensure!(
                !is_ordered || *files_with_ordered_regexes.entry(*field).or_insert(file) == file,
                "{}: regexes with actions stand in several files, and in one file only the first \
                 match would count; export each file by itself",
                place()
            );
            Ok(())
        })?;
    }
    Ok(())
}

impl EntryPrinter {
    /// Prints a list. Threads format parts of the index in parallel, and write them in order.
    fn print(&self, list: &ExportedList) -> io::Result<()> {
        let index = &list.index;
        let add = |record: Record, text: &mut Vec<u8>| {
            self.append(list.with_own_effect(record.entry), text)
        };
        let mut first = Vec::new();
        index.patterns().iter().for_each(|record| add(record.clone(), &mut first));
        // In rbldnsd an exclusion wins a tie, and in a plain list the earlier line does, so
        // exclusions come first.
        let mut has_exclusions = false;
        if list.has_zone_values() {
            let read = index.for_each(|record| {
                if is_exclusion(&record.entry) {
                    has_exclusions = true;
                    for_each_piece(record, |piece| add(piece, &mut first));
                }
                Ok::<_, IndexError>(())
            });
            read.map_err(io::Error::other)?;
        }
        io::stdout().write_all(&first)?;

        let (next_part, stdout) = (AtomicUsize::new(0), Turns::new(io::stdout()));
        ThreadGroup::run(parallel::cores().min(index.part_count()), |group| {
            let (mut bytes, mut text) = (Vec::new(), Vec::new());
            let parts = std::iter::repeat_with(|| next_part.fetch_add(1, Relaxed));
            for part in parts.take_while(|&part| part < index.part_count()) {
                text.clear();
                let read = index.for_each_in_part(part, &mut bytes, |record| {
                    if !has_exclusions {
                        add(record, &mut text);
                    } else if !is_exclusion(&record.entry) {
                        for_each_piece(record, |piece| add(piece, &mut text));
                    }
                    Ok::<_, IndexError>(())
                });
                read.map_err(io::Error::other)?;
                stdout.take(group, part as u64, |stdout| stdout.write_all(&text))?;
            }
            Ok(())
        })?;
        io::stdout().flush()
    }

    /// Appends an entry's line to `text`, unless it is a pattern that is to be left out.
    fn append(&self, entry: Entry, text: &mut Vec<u8>) {
        if self.without_patterns && matches!(entry.target, Target::Pattern(_)) {
            self.left_out.fetch_add(1, Relaxed);
            return;
        }
        if self.form != Form::Plain && has_readable_details(&entry) {
            self.readable.fetch_add(1, Relaxed);
        }
        self.form.append(entry, text);
    }

    /// Fails if the list has an entry that the chosen form cannot hold.
    fn check_form(&self, list: &ExportedList) -> Result<()> {
        if self.form == Form::Plain || self.form != Form::Binary && self.without_patterns {
            return Ok(());
        }
        list.index.for_each(|record| {
            let entry = list.with_own_effect(record.entry);
            let cause = match &entry.target {
                Target::Pattern(_) if self.without_patterns => return Ok(()),
                Target::Pattern(_) => "a pattern or text has no hash; add --without-patterns to leave it out",
                _ if self.form != Form::Binary || fits_binary(&entry) => return Ok(()),
                _ => "raw fingerprints hold no field, network, reach, condition, action or SHA-1; use --as fingerprints",
            };
            bail!("{}:{}: `{entry}`: {cause}", list.index.source_name(record.source), record.line)
        })
    }
}

/// Whether the entry says more about somebody than its target, which is all that a hash hides.
fn has_readable_details(Entry { conditions, effect, .. }: &Entry) -> bool {
    conditions.recipient.is_some()
        || conditions.client.is_some()
        || conditions.helo.is_some()
        || matches!(effect, Effect::Access(_, reply) if !reply.text.is_empty())
}

/// Whether the entry is a `!` line of an rbldnsd zone file.
fn is_exclusion(entry: &Entry) -> bool {
    entry.effect == Effect::Stop && entry.zone_value.is_some()
}

/// Splits a network of an `ip4set` so that a plain list ranks it the same way. An `ip4set` ranks by
/// /8s, /16s, /24s and single addresses, so exclusions are cut into those, and blocks into CIDR
/// networks.
fn for_each_piece(record: Record, mut visit: impl FnMut(Record)) {
    let network = match record.entry.target {
        Target::Network(it) if it.is_ipv4() && is_ranked_by_octets(&record.entry) => it,
        _ => return visit(record),
    };
    let step = if is_exclusion(&record.entry) { 8 } else { 1 };
    for block in network.cidr_blocks() {
        let length = block.prefix_len().max(step).next_multiple_of(step);
        for piece in block.subnets(length).expect("the length is that of the block, or more") {
            let mut record = record.clone();
            record.entry.target = Target::Network(piece.into());
            visit(record);
        }
    }
}

/// Whether the entry comes from an `ip4set`.
fn is_ranked_by_octets(entry: &Entry) -> bool {
    entry.zone_value.as_ref().is_some_and(|value| value.kind == DatasetKind::Octets)
}

/// Whether a bare fingerprint says all that the entry does.
fn fits_binary(entry: &Entry) -> bool {
    let has_fingerprint = match &entry.target {
        Target::Key(_, Reach::Both) => true,
        Target::Hash(digest, Reach::Both) => digest.kind() != HashKind::Sha1,
        _ => false,
    };
    has_fingerprint
        && entry.field == Field::Sender
        && entry.conditions.is_empty()
        && entry.effect == Effect::Listed
}

impl ExportedList {
    fn has_zone_values(&self) -> bool {
        Field::ALL.into_iter().any(|field| self.index.contents()[field].has_zone_values)
    }

    fn has_networks(&self) -> bool {
        let contents = self.index.contents();
        Field::ALL.into_iter().any(|field| contents[field].forms.meets(index::Form::NETWORK))
    }

    /// Writes into the entry what its list's rules say, so that an allow still allows, and still
    /// needs proof, when the export is read as a block list.
    fn with_own_effect<'a>(&self, mut entry: Entry<'a>) -> Entry<'a> {
        if (self.rules.kind, &entry.effect) == (ListKind::Allow, &Effect::Listed) {
            entry.effect = Effect::Allow;
        }
        let is_sender_allow = entry.field == Field::Sender && entry.effect == Effect::Allow;
        if self.rules.needs_proof && is_sender_allow && entry.conditions.client.is_none() {
            entry.conditions.verified.get_or_insert(Verified::Yes);
        }
        entry
    }
}

impl Form {
    fn append(self, mut entry: Entry, out: &mut Vec<u8>) {
        // In a file, `$1` in the reply of a regex names a group.
        if let (Target::Pattern(Pattern::Regex(_)), Effect::Access(_, reply)) =
            (&entry.target, &mut entry.effect)
        {
            reply.text = reply.text.replace('$', "$$").into();
        }
        let target = match self {
            Self::Fingerprints | Self::Binary => hashed(entry.target, HashKind::Fingerprint),
            Self::Sha1 => hashed(entry.target, HashKind::Sha1),
            Self::Sha256 => hashed(entry.target, HashKind::Sha256),
            _ => entry.target,
        };
        match target {
            Target::Hash(digest, _) if self == Self::Binary => out.extend(digest.as_bytes()),
            target => writeln!(out, "{}", Entry { target, ..entry }).expect("a Vec takes anything"),
        }
    }
}

/// Hashes a key. A hash stays as it is, except that a SHA-256 can be cut to a fingerprint.
fn hashed(target: Target, kind: HashKind) -> Target {
    match target {
        Target::Key(key, reach) => Target::Hash(key.digest(kind), reach),
        Target::Hash(digest, reach)
            if (digest.kind(), kind) == (HashKind::Sha256, HashKind::Fingerprint) =>
        {
            let start = Digest::from_bytes(&digest.as_bytes()[..kind.bytes()]);
            Target::Hash(start.expect("this is the length of a fingerprint"), reach)
        }
        other => other,
    }
}
