//! Plain texts in, plain words out: the one file here that calls the library's decision code.

use std::sync::Arc;

use bloomgate::address::{Address, Digest, header_addresses};
use bloomgate::compile::{Job, SourceFile};
use bloomgate::decision::{Fate, List, Query, Rulebook, Sender, Step};
use bloomgate::index::Draft;
use bloomgate::verdict::{Decision, Origin, Verdict};
use bloomgate::wait::Wait;

use super::case::{Case, Delivery, Mail};

pub struct Judge(Rulebook);

fn word(decision: &Decision) -> &'static str {
    match decision.verdict() {
        Verdict::Block(hit) => hit.action.name(),
        other => other.name(),
    }
}

fn with_query<T>(mail: &Mail, recipient: Option<&str>, ask: impl FnOnce(&Query) -> T) -> T {
    let in_headers = mail.header_fields().flat_map(|(name, value)| {
        header_addresses(value.as_bytes()).into_iter().map(move |text| Sender {
            address: Address::parse(&text).into_owned(),
            origin: Origin::Header(name.into()),
        })
    });
    let senders = mail.sender.as_deref().map(Sender::typed).into_iter().chain(in_headers);
    ask(&Query {
        senders: &senders.collect::<Vec<_>>(),
        recipient: recipient.map(Address::parse).as_ref(),
        client: mail.client.as_ref().map(|client| client.parse().unwrap()),
        helo: mail.helo.as_deref(),
        is_authenticated: mail.logged_in,
    })
}

impl Judge {
    pub fn new(case: &Case) -> Self {
        let site = case.site();
        let settings = site.settings();
        let lists = settings.lists.iter().zip(&case.lists).map(|(list, written)| {
            let sources = SourceFile::all_in(list.source.path().unwrap()).unwrap();
            let draft = Draft::unnamed().unwrap();
            let index = Job::new(&sources, &list.compile).run(&draft).unwrap();
            assert_eq!(index.summary().problems.messages().next(), None, "{written:?}");
            index.load().unwrap();
            let loaded = List::new(list.rules.clone(), Arc::new(index), None).unwrap();
            if written.unreadable {
                draft.file().set_len(0).unwrap();
            }
            loaded
        });
        Self(Rulebook::new(settings.site.clone(), lists.collect(), case.awaits_allow_feed))
    }

    /// The action, `pass` or `unknown`, if the mail had this recipient alone.
    pub fn verdict(&self, mail: &Mail, recipient: Option<&str>) -> &'static str {
        with_query(mail, recipient, |query| word(&self.0.decide(query, Wait::Allowed).unwrap()))
    }

    /// The verdict for each of these envelope senders in place of the mail's, asked as one batch.
    pub fn batch(
        &self,
        senders: &[&str],
        mail: &Mail,
        recipient: Option<&str>,
    ) -> Vec<&'static str> {
        let senders: Vec<_> = senders.iter().map(|text| Sender::typed(text)).collect();
        let mut words = Vec::new();
        with_query(mail, recipient, |query| {
            self.0.decide_each(&Query { senders: &senders, ..*query }, |position, decision| {
                assert_eq!(position, words.len());
                words.push(word(&decision));
            });
        });
        words
    }

    pub fn delivery(&self, mail: &Mail) -> Delivery {
        let recipients: Vec<_> = mail.recipients.iter().map(|text| Address::parse(text)).collect();
        let ruling = with_query(mail, None, |query| {
            self.0.decide_message(query, &recipients, Wait::Allowed).unwrap()
        });
        let (removed, tags, quarantine) = match ruling.fate() {
            Fate::Unknown(_) => return Delivery { words: vec!["unknown"], tags: vec![] },
            Fate::Refuse(hit) => return Delivery { words: vec![hit.action.name()], tags: vec![] },
            Fate::Deliver { removed, tags, quarantine } => (removed, tags, quarantine),
        };
        let word = |position| match () {
            () if removed.contains(&position) => "removed",
            () if quarantine.is_some() => "quarantine",
            () if tags.iter().any(|tag| tag.recipient.is_none_or(|it| it == position)) => "tag",
            () => "pass",
        };
        let name = |named: Option<usize>| named.map_or("all", |it| &mail.recipients[it]).into();
        Delivery {
            words: (0..recipients.len().max(1)).map(word).collect(),
            tags: tags.iter().map(|tag| name(tag.recipient)).collect(),
        }
    }

    pub fn verdict_for_hash(&self, digest: &Digest) -> &'static str {
        word(&self.0.decide_hash(digest, Wait::Allowed).unwrap())
    }

    /// How often a filter said "maybe" in vain.
    pub fn false_hits(&self, mail: &Mail) -> usize {
        let (_, steps) = with_query(mail, None, |query| self.0.trace(query));
        steps.iter().filter(|step| matches!(step, Step::FalseHit { .. })).count()
    }
}
