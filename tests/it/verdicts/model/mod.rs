//! `docs/verdicts.md` as a program that tries every entry in turn. It shares no code with bloomgate.

mod entry;
mod facts;
mod failed_reads;
mod proof;

use std::cmp::Reverse;
use std::net::IpAddr;

use serde::Deserialize;

use super::case::{Case, Mail};
use entry::{Conditions, Effect, Entry, Field, Network, Specificity, Target};
use facts::{Fact, Kind, facts, untagged};
use failed_reads::widest;

/// From weakest to strongest.
const VERDICTS: [&str; 6] = ["pass", "tag", "quarantine", "defer", "discard", "reject"];
const HEADERS: [&str; 3] = ["From", "Sender", "Reply-To"];
const HEADERS_FOR_TRUSTED_LISTS: [&str; 4] =
    ["X-Original-From", "X-Original-Sender", "Resent-From", "Resent-Sender"];

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    headers: Option<Vec<String>>,
    dry_run: bool,
    on_error: String,
    relays: Option<Vec<String>>,
    exempt: Exempt,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Exempt {
    authenticated: Option<bool>,
    recipients: Option<Vec<String>>,
    networks: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct List {
    kind: String,
    action: Option<String>,
    r#final: bool,
    verified: bool,
    trusted: Option<bool>,
    headers: Option<Vec<String>>,
    recipients: Option<Vec<String>>,
    #[serde(skip)]
    entries: Vec<Entry>,
    #[serde(skip)]
    /// If it is unreadable: all that may stand where its entries do.
    hidden: Vec<Entry>,
}

#[derive(Clone)]
pub struct Model {
    settings: Settings,
    awaits_allow_feed: bool,
    lists: Vec<List>,
}

/// Earlier fields weigh more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Whether the list is final, then how closely the recipient is named.
    tier: (bool, u8),
    specificity: Specificity,
    conditions: usize,
    smaller_network: Option<Reverse<u128>>,
}

/// An entry that matches a fact.
#[derive(Clone)]
struct Match<'a> {
    list: usize,
    entry: &'a Entry,
    rank: Rank,
}

/// How closely a mailbox or domain names the recipient, if it does.
fn closeness(named: &str, recipient: Option<&str>) -> Option<u8> {
    let recipient = recipient?;
    let is_named = [recipient, &untagged(recipient), recipient.split('@').nth(1)?].contains(&named);
    is_named.then_some(1 + u8::from(named.contains('@')) + u8::from(named.contains('+')))
}

fn client(mail: &Mail) -> Option<IpAddr> {
    mail.client.as_ref().map(|text| text.parse().unwrap())
}

fn comes_from(mail: &Mail, networks: &[String]) -> bool {
    let holds =
        |text: &String| client(mail).is_some_and(|it| Network::parse(text).unwrap().holds(it));
    networks.iter().any(holds)
}

fn texts(given: &Option<Vec<String>>, default: &[&str]) -> Vec<String> {
    given.clone().unwrap_or(default.iter().map(|text| text.to_string()).collect())
}

fn strongest<'a>(verdicts: impl Iterator<Item = &'a str>) -> &'static str {
    let strength = |verdict| VERDICTS.iter().position(|known| *known == verdict).unwrap();
    VERDICTS[verdicts.map(strength).max().unwrap_or(0)]
}

impl List {
    fn action_of(&self, entry: &Entry) -> &str {
        match (self.action.as_deref(), entry.effect) {
            (Some("log"), _) => "log",
            (_, Effect::Action(own)) => own,
            (action, _) => action.unwrap_or("reject"),
        }
    }

    /// Nothing unless the entry matches and its conditions hold.
    fn rank(&self, entry: &Entry, fact: &Fact, mail: &Mail, to: Option<&str>) -> Option<Rank> {
        let Conditions { recipient, client: network, helo, verified } = &entry.conditions;
        let by_entry = recipient.as_ref().map_or(Some(0), |named| closeness(named, to))?;
        let by_list = match &self.recipients {
            Some(all) => all.iter().filter_map(|named| closeness(named, to)).max()?,
            None => 0,
        };
        let holds = network.is_none_or(|it| client(mail).is_some_and(|client| it.holds(client)))
            && (helo.is_none() || *helo == mail.helo);
        holds.then_some(Rank {
            tier: (self.r#final, by_entry.max(by_list)),
            specificity: entry.specificity(fact)?,
            conditions: usize::from(network.is_some())
                + usize::from(helo.is_some())
                + usize::from(verified.is_some()),
            smaller_network: network.map(|it| Reverse(it.span())),
        })
    }
}

impl Model {
    pub fn new(case: &Case) -> Self {
        let lists = case.lists.iter().map(|written| {
            let list: List = written.settings.clone().try_into().unwrap();
            let plain = if list.kind == "allow" { Effect::Allow } else { Effect::Block };
            let entries = written.lines.iter().enumerate();
            let parsed: Vec<_> =
                entries.map(|(line, text)| Entry::parse(line, text, plain)).collect();
            let hidden = parsed.iter().filter(|_| written.unreadable).filter_map(widest);
            let hidden = hidden.flat_map(|entry| entry.meanings()).collect();
            List { entries: parsed.iter().flat_map(Entry::meanings).collect(), hidden, ..list }
        });
        let settings = case.settings.clone().try_into().unwrap();
        Self { settings, awaits_allow_feed: case.awaits_allow_feed, lists: lists.collect() }
    }

    /// Whether the entry counts for a fact that was found there.
    fn reaches(&self, list: &List, entry: &Entry, fact: &Fact) -> bool {
        let header = match &fact.kind {
            Kind::UnconfirmedName => return entry.effect != Effect::Allow,
            _ if entry.conditions.verified.as_deref() == Some("no") => return true,
            Kind::Sender { header: Some(header), .. } => header,
            _ => return true,
        };
        let more = if list.trusted == Some(false) { &[][..] } else { &HEADERS_FOR_TRUSTED_LISTS };
        let of_site = texts(&self.settings.headers, &[&HEADERS, more].concat());
        let keeps_to_envelope = matches!(entry.effect, Effect::Action(action) if action != "tag")
            && entry.conditions.recipient.is_none();
        match &list.headers {
            Some(own) => own.contains(header),
            None => !entry.effect.blocks() || !keeps_to_envelope && of_site.contains(header),
        }
    }

    /// The allows and blocks of a fact that no `DUNNO` stops, with each list's best first; and
    /// each `DUNNO` that comes before all blocks of its list.
    fn matches(
        &self,
        fact: &Fact,
        mail: &Mail,
        to: Option<&str>,
    ) -> (Vec<Match<'_>>, Vec<Match<'_>>) {
        let (mut all, mut dunnos) = (Vec::new(), Vec::new());
        for (number, list) in self.lists.iter().enumerate() {
            let acting = list.entries.iter().filter(|entry| list.action_of(entry) != "log");
            let (mut found, mut first_regexes) = (Vec::new(), Vec::new());
            for entry in acting {
                let Some(rank) = list.rank(entry, fact, mail, to) else { continue };
                if matches!(entry.target, Target::Regex(_)) && entry.has_word {
                    let rivalry = (&entry.conditions, list.asks(entry));
                    if first_regexes.contains(&rivalry) {
                        continue;
                    }
                    first_regexes.push(rivalry);
                }
                if self.reaches(list, entry, fact) && self.is_verified(list, entry, fact, mail) {
                    found.push(Match { list: number, entry, rank });
                }
            }
            found.sort_by_key(|one| (Reverse(one.rank), one.entry.line));
            let first = found.iter().find(|one| one.entry.effect != Effect::Allow);
            dunnos.extend(first.filter(|one| one.entry.effect == Effect::Dunno).cloned());
            all.extend(found.into_iter().take_while(|one| one.entry.effect != Effect::Dunno));
        }
        (all, dunnos)
    }

    fn is_behind_relay(&self, mail: &Mail) -> bool {
        comes_from(mail, &texts(&self.settings.relays, &["127.0.0.0/8", "::1"]))
    }

    /// Whether an allow or `DUNNO` that stands in its own fact cancels the block of another.
    fn lifts(&self, mail: &Mail, allow: (&Fact, &Match), block: (&Fact, &Match)) -> bool {
        let ((allowed, allow), (blocked, block)) = (allow, block);
        if allow.rank.tier < block.rank.tier {
            return false;
        }
        let is_exact = |one: &Match| matches!(one.rank.specificity, Specificity::Exact { .. });
        let is_dunno = allow.entry.effect == Effect::Dunno;
        let header = match (&allowed.kind, blocked.field()) {
            (Kind::ClientAddress | Kind::ClientName, Field::Helo) => return !is_dunno,
            (Kind::ClientAddress | Kind::ClientName, Field::Client) => {
                return allowed.kind != blocked.kind
                    && (!is_dunno || allow.list == block.list)
                    && (allow.rank.tier, is_exact(allow)) >= (block.rank.tier, is_exact(block));
            }
            _ if is_dunno => return false,
            (Kind::Sender { header, is_unwrapped: false }, _) => header.as_deref(),
            _ => return false,
        };
        let Conditions { client, verified, .. } = &allow.entry.conditions;
        let is_proven_by = |method| {
            (verified.is_some() || !matches!(allow.entry.target, Target::Anyone))
                && (client.is_some()
                    || self.is_behind_relay(mail)
                    || proof::is_proven(allowed, mail, method))
        };
        let is_proven = is_proven_by("yes");
        let is_sole_author = header == Some("From") && proof::authors(mail) == 1;
        match blocked.field() {
            Field::Sender => block.entry.is_catch_all && matches!(header, None | Some("From")),
            Field::Client | Field::Helo => {
                is_proven_by("spf") && header.is_none() && verified.as_deref() != Some("dkim")
            }
            Field::Name => is_proven && is_sole_author && is_exact(allow),
            Field::Subject | Field::Header | Field::Link => is_proven && is_sole_author,
        }
    }

    /// The verdict if every list can be read and nobody is exempt.
    fn by_lists(&self, mail: &Mail, to: Option<&str>) -> &'static str {
        let facts = facts(mail, self.is_behind_relay(mail));
        let (mut allows, mut blocks) = (Vec::new(), Vec::new());
        for (number, fact) in facts.iter().enumerate() {
            let (all, dunnos) = self.matches(fact, mail, to);
            allows.extend(dunnos.into_iter().map(|one| (fact, one)));
            let best = |blocks| {
                let rivals = all.iter().filter(|one| one.entry.effect.blocks() == blocks);
                rivals.map(|one| one.rank).max()
            };
            for one in &all {
                match one.entry.effect.blocks() {
                    true if Some(one.rank) > best(false) => blocks.push((number, one.clone())),
                    false if Some(one.rank) >= best(true) => allows.push((fact, one.clone())),
                    _ => {}
                }
            }
        }
        blocks.retain(|(fact, block)| {
            !allows.iter().any(|(by, allow)| self.lifts(mail, (by, allow), (&facts[*fact], block)))
        });
        blocks.dedup_by_key(|(fact, block)| (*fact, block.list));
        match strongest(blocks.iter().map(|(_, it)| self.lists[it.list].action_of(it.entry))) {
            "quarantine" | "discard" | "reject" if self.awaits_allow_feed => "defer",
            verdict => verdict,
        }
    }

    fn spares(&self, mail: &Mail, to: Option<&str>) -> bool {
        let Exempt { authenticated, recipients, networks } = &self.settings.exempt;
        let names_recipient = |named: &String| {
            closeness(named, to).is_some()
                || named.ends_with('@') && to.is_some_and(|to| untagged(to).starts_with(named))
        };
        self.settings.dry_run
            || mail.logged_in && authenticated.unwrap_or(true)
            || comes_from(mail, networks)
            || texts(recipients, &["postmaster@", "abuse@"]).iter().any(names_recipient)
    }

    /// The verdict if every list can be read.
    pub fn verdict(&self, mail: &Mail, to: Option<&str>) -> &'static str {
        let mut verdicts: Vec<_> =
            proof::answered(mail).iter().map(|it| self.by_lists(it, to)).collect();
        verdicts.dedup();
        match verdicts[..] {
            _ if self.spares(mail, to) => "pass",
            [verdict] => verdict,
            _ => self.on_error(),
        }
    }

    fn may_be_unknown(&self, mail: &Mail, to: Option<&str>) -> bool {
        self.is_in_doubt(mail, to) || !self.spares(mail, to) && proof::answered(mail).len() > 1
    }

    /// What a failed read may make of a verdict.
    fn on_error(&self) -> &'static str {
        if self.settings.on_error == "accept" { "pass" } else { "unknown" }
    }

    pub fn admits(&self, mail: &Mail, to: Option<&str>, verdict: &str) -> bool {
        verdict == self.verdict(mail, to)
            || verdict == self.on_error() && self.may_be_unknown(mail, to)
    }

    /// What becomes of the message after DATA, if every list can be read.
    pub fn delivery(&self, mail: &Mail) -> Vec<&'static str> {
        mail.each_recipient().iter().map(|to| self.verdict(mail, *to)).collect()
    }

    /// Each recipient gets what it would get alone, unless a failed read for one defers all.
    pub fn admits_delivery(&self, mail: &Mail, words: &[&str]) -> bool {
        let recipients = mail.each_recipient();
        let is_in_doubt = |to: &Option<&str>| self.may_be_unknown(mail, *to);
        let fits = |(word, to): (&&str, &Option<&str>)| {
            *word == self.verdict(mail, *to) || is_in_doubt(to) && *word == self.on_error()
        };
        words.len() == recipients.len() && words.iter().zip(&recipients).all(fits)
            || words == ["unknown"] && recipients.iter().any(is_in_doubt)
    }

    /// Recipients who differ and cannot be split share the mildest action of those who are not
    /// exempt, but the mail is at least tagged, and never dropped in silence. Tags can differ too.
    pub fn admits_fallback(&self, mail: &Mail, words: &[&str], fallback: Option<&str>) -> bool {
        if words.iter().all(|word| *word == words[0]) {
            return fallback.is_none() || fallback == Some("tag") && words[0] == "tag";
        }
        let bound = words.iter().zip(mail.each_recipient()).filter(|it| !self.spares(mail, it.1));
        let bound: Vec<_> = bound.map(|it| *it.0).collect();
        fallback
            == VERDICTS.into_iter().find(|it| bound.contains(it)).map(|mildest| match mildest {
                "pass" => "tag",
                "discard" => "reject",
                other => other,
            })
    }
}
