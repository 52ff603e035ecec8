//! What a line says and what it matches, after `docs/lists.md`.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;
use regex::Regex;

use super::facts::{Fact, Kind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Sender,
    Client,
    Helo,
    Name,
    Subject,
    Header,
    Link,
}

const PREFIXES: [(&str, Field); 6] = [
    ("client:", Field::Client),
    ("helo:", Field::Helo),
    ("name:", Field::Name),
    ("subject:", Field::Subject),
    ("header:", Field::Header),
    ("link:", Field::Link),
];

/// From the first address to the last. IPv4 sorts before IPv6.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network(IpAddr, IpAddr);

impl Network {
    pub fn parse(text: &str) -> Option<Self> {
        let (first, last) = match text.parse::<IpNet>() {
            Ok(network) => (network.network(), network.broadcast()),
            Err(_) => {
                let (first, last) = text.split_once('-').unwrap_or((text, text));
                (first.parse().ok()?, last.parse().ok()?)
            }
        };
        Some(Self(first.to_canonical(), last.to_canonical()))
    }

    pub fn holds(self, address: IpAddr) -> bool {
        (self.0..=self.1).contains(&address.to_canonical())
    }

    /// Zero for a single address.
    pub fn span(self) -> u128 {
        let number = |address| match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        number(self.1) - number(self.0)
    }
}

#[derive(Clone, Debug)]
pub enum Target {
    /// Or `<>`.
    Mailbox(String),
    Domain {
        name: String,
        itself: bool,
        subdomains: bool,
    },
    /// With its `@`.
    User(String),
    Network(Network),
    Text(String),
    Glob(Regex),
    Regex(Regex),
    Anyone,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions {
    pub recipient: Option<String>,
    pub client: Option<Network>,
    pub helo: Option<String>,
    pub verified: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Allow,
    Dunno,
    /// With the list's action.
    Block,
    /// With an action of its own, as in an access table.
    Action(&'static str),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub line: usize,
    pub field: Field,
    pub target: Target,
    pub conditions: Conditions,
    pub effect: Effect,
    /// The line names its effect, and does not leave it to the kind of list.
    pub has_word: bool,
    pub is_catch_all: bool,
}

/// From least to most specific.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Specificity {
    Anyone,
    BlockPattern,
    User { length: usize },
    Domain { length: usize },
    Network { span: Reverse<u128> },
    AllowPattern,
    Exact { is_tagged: bool },
}

fn single_blanks(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Target {
    fn parse(text: &str) -> Self {
        let text = &text.to_lowercase();
        let domain =
            |name: &str, itself, subdomains| Self::Domain { name: name.into(), itself, subdomains };
        if let Some(network) = Network::parse(text) {
            return Self::Network(network);
        }
        match text.split_at(1) {
            ("*", "") => Self::Anyone,
            ("/", rest) => Self::Regex(Regex::new(rest.trim_end_matches('/')).unwrap()),
            ("\"", rest) => Self::Text(single_blanks(rest.trim_end_matches('"'))),
            _ if text.contains('*') => {
                let regex = format!("^{}$", regex::escape(text).replace(r"\*", ".*"));
                Self::Glob(Regex::new(&regex).unwrap())
            }
            ("@", name) => domain(name, true, false),
            (".", name) => domain(name, false, true),
            _ if text.ends_with('@') => Self::User(text.into()),
            _ if text.contains(['@', '<']) => Self::Mailbox(text.into()),
            _ => domain(text, true, true),
        }
    }
}

impl Effect {
    fn parse(word: &str) -> Self {
        match word {
            "OK" => Self::Allow,
            "DUNNO" => Self::Dunno,
            "BLOCK" => Self::Block,
            "REJECT" => Self::Action("reject"),
            "DISCARD" => Self::Action("discard"),
            "DEFER" => Self::Action("defer"),
            "HOLD" => Self::Action("quarantine"),
            "TAG" => Self::Action("tag"),
            "WARN" => Self::Action("log"),
            _ => panic!("the model does not know the word {word}"),
        }
    }

    pub fn blocks(self) -> bool {
        matches!(self, Self::Block | Self::Action(_))
    }
}

impl Entry {
    /// `plain` is the effect of a line that names none.
    pub fn parse(line: usize, text: &str, plain: Effect) -> Self {
        let prefixed = PREFIXES.iter().find_map(|it| Some((it.1, text.strip_prefix(it.0)?)));
        let text = prefixed.map_or(text, |it| it.1);
        let end = match text.split_at(1) {
            (mark @ ("/" | "\""), rest) => rest.find(mark).unwrap() + 2,
            _ => text.find(' ').unwrap_or(text.len()),
        };
        let (written, words) = text.split_at(end);
        let target = Target::parse(written);
        let field = match (prefixed, &target) {
            (Some((field, _)), _) => field,
            (None, Target::Network(_)) => Field::Client,
            (None, _) => Field::Sender,
        };
        let (mut conditions, mut effect) = (Conditions::default(), None);
        for word in words.split_whitespace() {
            match word.split_once('=') {
                Some(("recipient", value)) => conditions.recipient = Some(value.into()),
                Some(("client", value)) => conditions.client = Network::parse(value),
                Some(("helo", value)) => conditions.helo = Some(value.into()),
                Some(("verified", value)) => conditions.verified = Some(value.into()),
                _ => effect = Some(Effect::parse(word)),
            }
        }
        let is_catch_all = field == Field::Sender
            && ["*", "*@*"].contains(&written)
            && conditions.verified.is_none();
        let (has_word, effect) = (effect.is_some(), effect.unwrap_or(plain));
        Self { line, field, target, conditions, effect, has_word, is_catch_all }
    }

    /// `*` with `client=` or `helo=` is an entry of that field. Unless it blocks, it is about
    /// senders too.
    pub fn meanings(&self) -> Vec<Self> {
        let mut conditions = self.conditions.clone();
        let (field, target) = match (&self.target, conditions.client.take()) {
            _ if conditions.verified.is_some() => return vec![self.clone()],
            (Target::Anyone, Some(network)) => (Field::Client, Target::Network(network)),
            (Target::Anyone, None) if conditions.helo.is_some() => {
                let name = conditions.helo.take().unwrap();
                (Field::Helo, Target::Domain { name, itself: true, subdomains: false })
            }
            _ => return vec![self.clone()],
        };
        let of_field = Self { field, target, conditions, is_catch_all: false, ..self.clone() };
        if self.effect.blocks() { vec![of_field] } else { vec![of_field, self.clone()] }
    }

    /// Nothing if it does not match. Conditions are not looked at.
    pub fn specificity(&self, fact: &Fact) -> Option<Specificity> {
        let is_null = fact.text == "<>" && fact.field() == Field::Sender;
        if fact.field() != self.field || is_null && !matches!(self.target, Target::Mailbox(_)) {
            return None;
        }
        let exact = Specificity::Exact { is_tagged: false };
        let pattern = match self.effect.blocks() {
            true => Specificity::BlockPattern,
            false => Specificity::AllowPattern,
        };
        let spellings = fact.spellings();
        match &self.target {
            Target::Anyone => Some(Specificity::Anyone),
            Target::Mailbox(mailbox) => spellings
                .contains(mailbox)
                .then_some(Specificity::Exact { is_tagged: mailbox.contains('+') }),
            Target::User(user) => (spellings.iter().any(|it| it.starts_with(user)))
                .then_some(Specificity::User { length: user.len() }),
            Target::Domain { name, itself, subdomains } => {
                let is_whole = *itself && fact.domain() == name;
                let is_parent = *subdomains && fact.domain().ends_with(&format!(".{name}"));
                let rank = match is_whole && self.field == Field::Client {
                    true => exact,
                    false => Specificity::Domain { length: name.len() },
                };
                (is_whole || is_parent).then_some(rank)
            }
            Target::Network(network) => {
                network.holds(fact.ip_address()?).then_some(match network.span() {
                    0 => exact,
                    span => Specificity::Network { span: Reverse(span) },
                })
            }
            Target::Text(text) => match self.field {
                Field::Name => (single_blanks(&fact.text) == *text).then_some(exact),
                _ => single_blanks(&fact.text).contains(text).then_some(pattern),
            },
            Target::Glob(regex) | Target::Regex(regex) => {
                let is_for_addresses = matches!(self.target, Target::Regex(_))
                    && matches!(regex.as_str().as_bytes(), [b'^', b'0'..=b'9', ..]);
                let is_tried = fact.kind != Kind::ClientAddress || is_for_addresses;
                (is_tried && spellings.iter().any(|it| regex.is_match(it))).then_some(pattern)
            }
        }
    }
}
