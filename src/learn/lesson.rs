//! Turning reports into learned entries and into the memory of good mail.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::candidate::{Candidate, candidates, network_of, parse};
use super::context::{Context, delivered_to, mailbox, trace_hosts};
use super::input::{Form, Report};
use super::shared::{self, owner};
use super::{Objection, Outcome};
use crate::address::{Address, Key, KeyKind, with_parents};
use crate::compile::guard::Guard;
use crate::engine::SiteRules;
use crate::entry::{Conditions, Effect, Entry, Field, Target};
use crate::live::{Learning, Live, LiveError, View};
use crate::mail::{Client, Headers, Mail, Value};
use crate::text::lossy;
use crate::verdict::one_line;

/// The most learned entries that the site can have. Past this, the oldest go.
const MAX_SITE_ENTRIES: usize = 200_000;
/// The most values that are remembered of one good mail, so that it cannot push out all others.
const MAX_REMEMBERED: usize = 200;
/// The most link domains that are learned from one spam, besides its sender's. If it has more, some
/// are likely innocent, and none is learned.
const MAX_NEW_SITES: usize = 2;
/// The longest file name or Message-ID in an entry's note.
const MAX_NOTE_CHARS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Spam,
    Ham,
}

/// Reports that are learned in one change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lesson {
    pub class: Class,
    /// The mailbox for which the reports count, or `None` for the whole site.
    pub recipient: Option<String>,
    pub by: String,
    pub reports: Vec<Report>,
}

/// What learning must know of the site.
pub struct Site<'a> {
    pub rules: &'a SiteRules,
    pub guard: &'a Guard,
    /// The domains of the site's aliases and mailboxes.
    pub domains: &'a HashSet<String>,
    pub keep: Duration,
    /// How many learned entries one recipient can have.
    pub quota: usize,
}

impl Site<'_> {
    /// Whether the entry would hit the site's own domains or networks.
    pub fn owns(&self, entry: &Entry) -> bool {
        let is_named = |key: &Key| {
            let host = key.as_str().rsplit('@').next().unwrap_or_default();
            shared::objection(host) != Some(Objection::Provider)
                && with_parents(host).any(|name| self.domains.contains(name))
        };
        self.guard.danger(entry).is_some()
            || matches!(&entry.target, Target::Key(key, _) if is_named(key))
    }

    /// Turns host names into the set for [`Self::domains`].
    pub fn domains_of<'d>(hosts: impl Iterator<Item = &'d str>) -> HashSet<String> {
        hosts.filter(|host| host.contains('.')).map(|host| owner(host).into()).collect()
    }
}

/// The text under which good mail remembers what an entry would match, whatever the field.
fn good_mail_key(entry: &Entry) -> String {
    entry.target.to_string()
}

/// The text under which good mail remembers a domain that it was delivered to.
fn own_domain_key(host: &str) -> String {
    format!("own {}", owner(host))
}

impl View {
    /// Whether the site's good mail has shown what the entry would match.
    pub fn has_good_mail_for(&self, entry: &Entry) -> bool {
        self.good_mail().has(None, &good_mail_key(entry))
    }
}

/// A report, read against the site's settings.
struct ParsedReport<'a> {
    report: &'a Report,
    /// Tells this mail from others, in whatever folder it is saved.
    identity: String,
    /// The note for the entries that are learned from this mail.
    note: String,
    /// The mail's values, from [`shown_by`].
    shown: Vec<String>,
    /// For good mail that encloses another, its values with the links, which `shown` then lacks.
    /// They withdraw entries, but are not remembered.
    shown_with_links: Vec<String>,
    /// The entries that a spam yields. Good mail has none.
    proposals: Vec<Proposal>,
}

/// A [`Candidate`] without its fact, so that it does not borrow the mail.
struct Proposal {
    entry: Entry<'static>,
    objection: Option<Objection>,
    related_domain: Option<String>,
}

fn is_domain(entry: &Entry) -> bool {
    matches!(&entry.target, Target::Key(key, _) if key.kind() == KeyKind::Domain)
}

/// The reported sender addresses, by the owner of their domain.
#[derive(Default)]
struct ReportedSenders(HashMap<String, HashSet<String>>);

impl ReportedSenders {
    /// Takes the printed target of a sender entry, and keeps it if it is an address.
    fn add(&mut self, target: &str) {
        if let Some((_, host)) = target.rsplit_once('@') {
            self.0.entry(owner(host).into()).or_default().insert(target.into());
        }
    }

    /// Whether an address at the domain is reported that these proposals do not name.
    fn has_other_than(&self, proposals: &[Proposal], domain: &str) -> bool {
        let mut known = self.0.get(domain).into_iter().flatten();
        known.any(|address| proposals.iter().all(|it| good_mail_key(&it.entry) != *address))
    }
}

impl<'a> ParsedReport<'a> {
    fn of(report: &'a Report, class: Class, recipient: Option<&Key>, site: &Site) -> Option<Self> {
        let saved = parse(&report.mail, site.rules)?;
        let mail =
            Mail { client: saved.client(Client::default()), ..Mail::of(&saved.message.facts) };
        let headers = report.mail.headers();
        let first = |name: &str| headers.first(name).map(|it| lossy(it).into_owned());
        let identity =
            ["message-id", "from", "date", "subject"].map(|it| first(it).unwrap_or_default());
        let cut = |text: &str| one_line(text).chars().take(MAX_NOTE_CHARS).collect::<String>();
        let start = report.place.char_indices().rev().nth(MAX_NOTE_CHARS).map_or(0, |it| it.0);
        let mut note = format!("reported in {}", one_line(&report.place[start..]));
        note.extend(first("message-id").map(|id| format!(", Message-ID {}", cut(&id))));
        note.retain(|c| !c.is_control());
        let proposals = match class {
            Class::Spam => proposals(report, &mail, recipient, site),
            Class::Ham => Vec::new(),
        };
        let identity = identity.iter().flat_map(|it| it.split_whitespace()).collect();
        let (mut shown, mut shown_with_links) = (shown_by(&mail, &headers), Vec::new());
        if report.form == Form::Enclosing {
            let own: Vec<_> =
                mail.facts.iter().filter(|it| it.field != Field::Link).cloned().collect();
            shown_with_links =
                std::mem::replace(&mut shown, shown_by(&Mail { facts: &own, ..mail }, &headers));
        }
        Some(Self { report, identity, note, shown, shown_with_links, proposals })
    }

    /// The texts that the memory of good mail holds for this mail.
    fn remembered(&self) -> impl Iterator<Item = &String> {
        self.shown.iter().take(MAX_REMEMBERED).chain([&self.identity])
    }
}

/// The entries that a spam yields, with the objections that do not depend on the store.
fn proposals(report: &Report, mail: &Mail, recipient: Option<&Key>, site: &Site) -> Vec<Proposal> {
    let mut context = Context::of(mail, Some(&report.mail));
    let mailbox = recipient.map(|key| key.example("postmaster", ""));
    mailbox.iter().for_each(|it| context.spare(&Address::parse(it), Objection::Own));
    report.reporters.iter().for_each(|it| context.spare(&Address::parse(it), Objection::Reporter));
    let proposal = |one: Candidate| {
        let is_learnable = match report.form {
            Form::Whole | Form::Enclosing => true,
            Form::Quoted => one.entry.field == Field::Sender && one.is_mailbox(),
            Form::Headerless | Form::OutsideForward => {
                one.entry.field == Field::Link && !one.is_mailbox()
            }
            Form::Bounce | Form::Unreadable => return None,
        };
        // A later report can lift `ReportedOnce`, so every other objection goes before it.
        let objection = (one.objection.filter(|it| *it != Objection::ReportedOnce))
            .or_else(|| site.owns(&one.entry).then_some(Objection::Own))
            .or((!is_learnable).then_some(Objection::Quoted))
            .or(one.objection);
        Some(Proposal { entry: one.entry, objection, related_domain: one.related_domain })
    };
    candidates(mail, &context).into_iter().filter_map(proposal).collect()
}

/// The [`good_mail_key`] of every entry that could be learned and would hit this mail or a reply to it.
/// Senders come first, and the hosts in trace headers last.
fn shown_by(mail: &Mail, headers: &Headers) -> Vec<String> {
    let of_address = |address: &Address| {
        let all = [address.clone().into_owned()].into_iter().chain(address.wrapped());
        all.flat_map(|it| [mailbox(&it), owner(it.domain()).into()]).collect()
    };
    let of_value = |value: &Value| match value {
        Value::Address(address) => of_address(address),
        Value::Host(host) => vec![owner(&host.to_ascii_lowercase()).into()],
        Value::Ip(address) => vec![Target::Network(network_of(*address)).to_string()],
        _ => Vec::new(),
    };
    let of_field = |field| mail.facts.iter().filter(move |fact| fact.field == field);
    let mut shown: Vec<String> =
        of_field(Field::Sender).flat_map(|it| of_value(&it.value)).collect();
    let client = mail.client.facts().filter(|fact| fact.field == Field::Client);
    shown.extend(client.flat_map(|fact| of_value(&fact.value)));
    shown.extend(delivered_to(headers).iter().map(|address| own_domain_key(address.domain())));
    shown.extend(headers.addresses(&["to", "cc"]).iter().take(20).flat_map(of_address));
    shown.extend(of_field(Field::Link).flat_map(|fact| of_value(&fact.value)));
    let of_host = |host: String| match host.parse() {
        Ok(address) => of_value(&Value::Ip(address)),
        Err(_) => vec![owner(&host).into()],
    };
    shown.extend(trace_hosts(headers).into_iter().flat_map(of_host));
    let mut seen = HashSet::new();
    shown.retain(|text| text.contains(['.', ':']) && seen.insert(text.clone()));
    shown
}

/// The entry with a `recipient=` condition, if there is a recipient.
fn for_recipient<'a>(entry: &Entry<'a>, recipient: Option<&'a Key>) -> Entry<'a> {
    let conditions =
        Conditions { recipient: recipient.map(Key::borrowed), ..Conditions::default() };
    Entry { conditions, ..entry.clone() }
}

impl Lesson {
    /// Learns the reports. When this returns, the change is on disk and in force.
    pub fn learn(&self, live: &Live, site: &Site) -> Result<Outcome, LiveError> {
        let parse =
            |text| Conditions::parse_recipient(text).map_err(|it| LiveError::bad_entry(text, it));
        let recipient = self.recipient.as_deref().map(parse).transpose()?;
        let recipient = recipient.as_ref();
        let parsed = |report| ParsedReport::of(report, self.class, recipient, site);
        let reports: Vec<_> = self.reports.iter().filter_map(parsed).collect();
        live.learn(&self.by, &|store| {
            let outcome = Outcome { messages: reports.len(), ..Outcome::new(self.class) };
            let mut learner = Learner { store, recipient, site, outcome };
            match self.class {
                Class::Spam => learner.learn_spam(&reports),
                Class::Ham => learner.learn_ham(&reports),
            }
            learner.outcome
        })
    }
}

/// Applies one lesson to the store.
struct Learner<'a, 's> {
    store: &'a mut Learning<'s>,
    recipient: Option<&'a Key<'a>>,
    site: &'a Site<'a>,
    outcome: Outcome,
}

impl Learner<'_, '_> {
    /// Whether the good mail of the site, or of the lesson's recipient, has shown the text.
    fn has_shown(&mut self, text: &str) -> bool {
        let memory = &mut self.store.good_mail;
        memory.has(None, text) || self.recipient.is_some() && memory.has(self.recipient, text)
    }

    /// Why good mail, or the lack of any, keeps the entry from being learned.
    fn objection(
        &mut self,
        entry: &Entry,
        related_domain: Option<&str>,
        has_ham: bool,
    ) -> Option<Objection> {
        let text = good_mail_key(entry);
        let host = text.rsplit_once('@').map(|(_, host)| host);
        let is_at_provider =
            host.is_some_and(|it| shared::objection(it) == Some(Objection::Provider));
        if !is_at_provider && self.has_shown(&own_domain_key(host.unwrap_or(&text))) {
            Some(Objection::Own)
        } else if self.has_shown(&text) || related_domain.is_some_and(|it| self.has_shown(it)) {
            Some(Objection::GoodMail)
        } else {
            (!has_ham && host.is_none()).then_some(Objection::NoGoodMailYet)
        }
    }

    /// What stands against each of a report's proposals, given what the store knows.
    fn objections(
        &mut self,
        proposals: &[Proposal],
        senders: &ReportedSenders,
        has_ham: bool,
    ) -> Vec<Option<Objection>> {
        let judge = |Proposal { entry, objection, related_domain }: &Proposal| {
            let mut by_store = || self.objection(entry, related_domain.as_deref(), has_ham);
            match objection {
                Some(Objection::ReportedOnce) => by_store()
                    .or(objection
                        .filter(|_| !senders.has_other_than(proposals, &good_mail_key(entry)))),
                _ => objection.or_else(by_store),
            }
        };
        let mut objections: Vec<_> = proposals.iter().map(judge).collect();
        let is_sender_domain = |link: &Entry| {
            proposals
                .iter()
                .any(|it| it.entry.field == Field::Sender && it.entry.target == link.target)
        };
        let other_sites =
            proposals.iter().zip(&mut objections).filter(|(Proposal { entry, .. }, objection)| {
                objection.is_none()
                    && entry.field == Field::Link
                    && is_domain(entry)
                    && !is_sender_domain(entry)
            });
        let other_sites: Vec<_> = other_sites.map(|(_, objection)| objection).collect();
        if other_sites.len() > MAX_NEW_SITES {
            other_sites.into_iter().for_each(|it| *it = Some(Objection::ManyLinks));
        }
        objections
    }

    /// Takes those of the mails out of the memory of good mail that were learned as good.
    fn take_back_good_mail(&mut self, reports: &[ParsedReport]) {
        let memory = &mut self.store.good_mail;
        for parsed in reports {
            if memory.has(self.recipient, &parsed.identity) {
                parsed.remembered().for_each(|text| memory.take_back(self.recipient, text));
                let place = &parsed.report.place;
                let note = format!("{place} was learned as good mail; that is taken back.");
                self.outcome.notes.push(note);
            }
        }
    }

    /// The sender addresses that are learned already, if any proposal depends on them.
    fn reported_senders(&mut self, reports: &[ParsedReport]) -> ReportedSenders {
        let mut senders = ReportedSenders::default();
        let mut proposals = reports.iter().flat_map(|parsed| &parsed.proposals);
        if proposals.any(|it| it.objection == Some(Objection::ReportedOnce)) {
            for entry in self.store.entries_of(self.recipient) {
                if let (None | Some(Field::Sender), target) = entry.target() {
                    senders.add(target);
                }
            }
        }
        senders
    }

    fn learn_spam(&mut self, reports: &[ParsedReport]) {
        self.take_back_good_mail(reports);
        let (recipient, memory) = (self.recipient, &self.store.good_mail);
        let has_ham = !memory.is_empty(None) || !memory.is_empty(recipient);
        let mut senders = self.reported_senders(reports);
        let (mut seen, mut new) = (HashSet::new(), Vec::new());
        for ParsedReport { report, note, proposals, .. } in reports {
            let remark = report.form.remark().map(|it| format!("{} {it}", report.place));
            self.outcome.notes.extend(remark);
            let objections = self.objections(proposals, &senders, has_ham);
            for (Proposal { entry, .. }, objection) in proposals.iter().zip(objections) {
                if seen.contains(entry) {
                    continue;
                }
                if let Some(objection) = objection {
                    self.outcome.spared.insert(entry.to_string(), objection);
                    continue;
                }
                seen.insert(entry);
                if entry.field == Field::Sender {
                    senders.add(&good_mail_key(entry));
                }
                let own = for_recipient(entry, recipient);
                if self.store.add(&own, note, self.site.keep) {
                    self.outcome.learned.insert(own.to_string(), report.place.clone());
                    new.push(entry);
                } else {
                    self.outcome.known += 1;
                }
            }
        }
        seen.iter().for_each(|entry| _ = self.outcome.spared.remove(&entry.to_string()));
        if recipient.is_none() && !new.is_empty() {
            let texts: Vec<_> = new.iter().map(|entry| good_mail_key(entry)).collect();
            let shown = self.store.good_mail.recipients_who_have(&texts);
            shown.iter().for_each(|(recipient, position)| self.except(new[*position], recipient));
        }
        if !new.is_empty() {
            self.keep_within_limit();
        }
    }

    /// Remembers good mail, and withdraws the learned entries that would hit it.
    fn learn_ham(&mut self, reports: &[ParsedReport]) {
        let recipient = self.recipient;
        for parsed in reports {
            if self.store.good_mail.has(recipient, &parsed.identity) {
                self.outcome.known += 1;
            } else {
                parsed.remembered().for_each(|text| self.store.good_mail.add(recipient, text));
            }
        }
        let shown =
            reports.iter().flat_map(|parsed| parsed.shown.iter().chain(&parsed.shown_with_links));
        // A learned domain covers its subdomains, whoever owns them.
        let shown: BTreeSet<&str> = shown
            .flat_map(|text| {
                with_parents(text).take(if text.contains('@') { 1 } else { usize::MAX })
            })
            .collect();
        let stored = match recipient {
            None => self.store.all_entries(),
            Some(_) => self.store.entries_of(recipient),
        };
        for entry in stored.iter().filter(|it| !it.is_exception() && shown.contains(it.target().1))
        {
            self.store.remove(entry);
            self.outcome.withdrawn.push(entry.line());
        }
        let Some(recipient) = recipient else { return };
        for text in shown {
            for field in [Field::Sender, Field::Link, Field::Client] {
                let Ok(target) = Target::parse_as(field, text) else { continue };
                let entry = Entry::new(field, target);
                if self.store.has(&entry) {
                    self.except(&entry, recipient);
                }
            }
        }
        self.keep_within_limit();
    }

    /// Keeps an entry of the site from holding for one recipient.
    fn except(&mut self, entry: &Entry, recipient: &Key) {
        let exception = Entry { effect: Effect::Stop, ..for_recipient(entry, Some(recipient)) };
        if self.store.add(&exception, "good mail of this recipient has shown it", self.site.keep) {
            self.outcome.exceptions.push(exception.to_string());
        }
    }

    /// Removes the oldest entries past the limit. Blocks and exceptions are counted apart, so that
    /// good mail pushes out no block.
    fn keep_within_limit(&mut self) {
        let limit = if self.recipient.is_some() { self.site.quota } else { MAX_SITE_ENTRIES };
        let entries = self.store.entries_of(self.recipient).into_iter();
        let (exceptions, blocks): (Vec<_>, Vec<_>) = entries.partition(|it| it.is_exception());
        for (mut entries, what) in [(blocks, "learned entries"), (exceptions, "exceptions")] {
            let excess = entries.len().saturating_sub(limit);
            if excess == 0 {
                continue;
            }
            entries.sort_by_key(|it| it.expires());
            entries[..excess].iter().for_each(|it| self.store.remove(it));
            let gone: HashSet<_> = entries[..excess].iter().map(|it| it.line()).collect();
            self.outcome.learned.retain(|entry, _| !gone.contains(entry));
            self.outcome.exceptions.retain(|entry| !gone.contains(entry));
            let note = format!("There is room for {limit} {what}, so the {excess} oldest went.");
            self.outcome.notes.push(note);
        }
    }
}
