//! Generated lists and queries. Entry `i` is a function of `i`, so nothing is stored and the
//! right verdict of every query is known.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use sha2::{Digest, Sha256};

const SEED: u64 = 0x5eed_b100_3a7e;
/// No list reaches this number, so values from here on are clean.
const FIRST_UNLISTED: u64 = 1 << 34;
const ENTRIES_PER_MAILBOX: u64 = 100;
const ALIASES_PER_MAILBOX: u64 = 2;
const WORDS: [&str; 32] = [
    "alpha", "birch", "cargo", "delta", "ember", "fjord", "grove", "haven", "info", "jade", "kite",
    "lumen", "mail", "news", "offer", "promo", "quill", "river", "sales", "team", "union", "vista",
    "wharf", "xenon", "yard", "zest", "shop", "deals", "north", "cloud", "media", "post",
];

/// The part of a mail that a query is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Sender,
    ClientAddress,
    ClientName,
    Helo,
    Name,
    Subject,
    Header,
    Link,
}

impl Field {
    /// The field's name in bloomgate's lists and interfaces.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sender => "sender",
            Self::ClientAddress | Self::ClientName => "client",
            Self::Helo => "helo",
            Self::Name => "name",
            Self::Subject => "subject",
            Self::Header => "header",
            Self::Link => "link",
        }
    }

    /// Writes a value as `check` takes it.
    pub fn push_question(self, value: &str, out: &mut String) {
        match self {
            Self::Sender | Self::ClientAddress => out.push_str(value),
            Self::Name | Self::Subject => out.extend([self.name(), ":\"", value, "\""]),
            _ => out.extend([self.name(), ":", value]),
        }
    }
}

/// What the entries of a list look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// About 28 bytes. A fifth are at gmail.com, the rest spread over 500,000 domains, a few of
    /// which hold most.
    Mailboxes,
    Domains,
    /// Mailboxes, each listed for one recipient.
    Scoped,
    /// Globs and regexes.
    Patterns,
    Long,
    Unicode,
    /// Domains, asked for by senders eight labels below them.
    DeepSubdomains,
    OneDomain,
    /// Single IPv4 addresses.
    Addresses,
    /// IPv4 networks from /24 to /32.
    Networks,
    /// IPv6 networks of every prefix length.
    Ipv6Networks,
    /// IPv6 /64s, each written as four groups.
    Ipv6Subnets,
    ClientNames,
    HeloNames,
    DisplayNames,
    Subjects,
    HeaderLines,
    Links,
}

#[derive(Clone, Copy, Debug)]
pub struct List {
    pub shape: Shape,
    /// The number of its first entry.
    pub first: u64,
    pub entries: u64,
}

/// An endless series of queries about a list.
#[derive(Clone, Copy)]
pub struct Queries {
    pub list: List,
    pub percent_listed: u64,
    /// Whether queries name recipients by their aliases too, each as often as by its own name.
    pub has_aliases: bool,
}

#[derive(Default)]
pub struct Query {
    pub value: String,
    pub recipient: String,
    pub is_listed: bool,
}

impl List {
    pub fn name(self) -> String {
        format!("{:?}-{}-{}", self.shape, self.first, self.entries).to_lowercase()
    }

    pub fn numbers(self) -> std::ops::Range<u64> {
        self.first..self.first + self.entries
    }

    /// The usual mix: one in ten is listed.
    pub fn queries(self) -> Queries {
        self.queries_with(10)
    }

    pub fn queries_with(self, percent_listed: u64) -> Queries {
        Queries { list: self, percent_listed, has_aliases: false }
    }

    /// The numbers for [`push_alias_row`].
    pub fn aliases(self) -> std::ops::Range<u64> {
        0..self.entries.div_ceil(ENTRIES_PER_MAILBOX) * ALIASES_PER_MAILBOX
    }
}

impl Queries {
    pub fn fill(self, n: u64, query: &mut Query) {
        let List { shape, first, entries } = self.list;
        let random = mix(!n);
        let listed = first + mix(random) % entries;
        let unlisted = FIRST_UNLISTED + n % FIRST_UNLISTED;
        query.is_listed = random % 100 < self.percent_listed;
        let (value, recipient) = match shape {
            _ if query.is_listed => (listed, listed),
            // The hard case: sender and recipient are both known, but not together.
            Shape::Scoped if n.is_multiple_of(2) => {
                (listed, (listed + ENTRIES_PER_MAILBOX) % entries)
            }
            _ => (unlisted, listed),
        };
        query.value.clear();
        shape.push_value(value, &mut query.value);
        query.recipient.clear();
        match mix(n) % (ALIASES_PER_MAILBOX + 1) {
            alias @ 0..ALIASES_PER_MAILBOX if self.has_aliases => {
                let first = recipient / ENTRIES_PER_MAILBOX * ALIASES_PER_MAILBOX;
                push_alias(first + alias, &mut query.recipient);
            }
            _ => push_recipient(recipient, &mut query.recipient),
        }
    }
}

impl Shape {
    pub fn field(self) -> Field {
        match self {
            Self::Addresses | Self::Networks | Self::Ipv6Networks | Self::Ipv6Subnets => {
                Field::ClientAddress
            }
            Self::ClientNames => Field::ClientName,
            Self::HeloNames => Field::Helo,
            Self::DisplayNames => Field::Name,
            Self::Subjects => Field::Subject,
            Self::HeaderLines => Field::Header,
            Self::Links => Field::Link,
            _ => Field::Sender,
        }
    }

    /// Writes entry `i` as a line of a list, without its end.
    pub fn push_entry(self, i: u64, out: &mut String) {
        match self {
            Self::Domains | Self::DeepSubdomains => push_own_domain(i, out),
            Self::Scoped => {
                self.push_value(i, out);
                out.push_str(" recipient=");
                push_recipient(i, out);
            }
            Self::Networks => {
                self.push_value(i, out);
                _ = write!(out, "/{}", 24 + i % 9);
            }
            Self::Patterns => push_form(PATTERNS[i as usize % PATTERNS.len()].0, i, out),
            Self::Ipv6Networks => {
                let (address, length) = ipv6_address(i);
                let network = address.to_bits() & (u128::MAX << (128 - length));
                _ = write!(out, "{}/{length}", Ipv6Addr::from(network));
            }
            Self::Ipv6Subnets => {
                let [a, b, c, d, ..] = ipv6_address(i).0.segments();
                _ = write!(out, "{a:x}:{b:x}:{c:x}:{d:x}");
            }
            Self::ClientNames => push_form("client:%.dynamic.test", i, out),
            Self::HeloNames => push_form("helo:%.relays.test", i, out),
            Self::DisplayNames => _ = write!(out, "name:\"{} {i} Ltd\"", word(mix(i))),
            Self::Subjects => _ = write!(out, "subject:\"{} {i} ends\"", word(mix(i))),
            Self::HeaderLines => push_form("header:/^X-Campaign: .*%;/", i, out),
            Self::Links => push_form("link:%.shops.test", i, out),
            _ => self.push_value(i, out),
        }
    }

    /// Writes a value that entry `i` matches. If no list reaches `i`, no entry matches it.
    pub fn push_value(self, i: u64, out: &mut String) {
        match self {
            Self::Mailboxes | Self::Scoped => {
                push_name(i, '.', out);
                out.push('@');
                push_shared_domain(i, out);
            }
            Self::Domains => {
                out.push_str("news@");
                push_own_domain(i, out);
            }
            Self::DeepSubdomains => {
                out.push_str("news@a.b.eu.mx.out.bulk.relay.send.");
                push_own_domain(i, out);
            }
            Self::Patterns => push_form(PATTERNS[i as usize % PATTERNS.len()].1, i, out),
            Self::Long => push_form(LONG, i, out),
            Self::Unicode => push_form("jürgen.%@bücher-пример.test", i, out),
            Self::Addresses => push_address(i, 0, out),
            Self::Networks => push_address(i, 8, out),
            Self::OneDomain => push_form("%@everybody.test", i, out),
            Self::Ipv6Networks | Self::Ipv6Subnets => _ = write!(out, "{}", ipv6_address(i).0),
            Self::ClientNames => push_form("host7.%.dynamic.test", i, out),
            Self::HeloNames => push_form("mx.%.relays.test", i, out),
            // These hold the number itself, since look-alike letters could make two names one.
            Self::DisplayNames => _ = write!(out, "{} {i} Ltd", word(mix(i))),
            Self::Subjects => _ = write!(out, "Your {} {i} ends today", word(mix(i))),
            Self::HeaderLines => push_form("X-Campaign: id=%; batch=7", i, out),
            Self::Links => push_form("www.%.shops.test", i, out),
        }
    }
}

/// Patterns, each with a sender that it matches. `%` stands for the entry's own name.
const PATTERNS: [(&str, &str); 6] = [
    ("%*@*", "%-list@shop.test"),
    ("*@%.*", "news@%.test"),
    ("*%*@*.test", "the-%-team@shop.test"),
    ("/^%[0-9]{2,6}@/", "%2041@shop.test"),
    (r"/@(mail|smtp)[0-9]*\.%\.(test|example)$/", "news@smtp7.%.test"),
    (r"/^(info|sales)@.*%\./", "sales@best-%.test"),
];
const LONG: &str = "bounce-2041-77310-campaign-newsletter-subscriber-%@\
    outbound-delivery-cluster-seventeen.transactional-messaging-platform.\
    customer-engagement-and-retention.a-company-with-a-very-long-name.test";

fn push_form(form: &str, i: u64, out: &mut String) {
    let (before, after) = form.split_once('%').expect("every form has a place for the name");
    out.push_str(before);
    push_name(i, '-', out);
    out.push_str(after);
}

/// A word and seven characters that no other number below 2^35 gets.
fn push_name(i: u64, separator: char, out: &mut String) {
    out.push_str(word(mix(i)));
    out.push(separator);
    let bits = shuffle(i);
    let digit =
        |place: u64| b"abcdefghijklmnopqrstuvwxyz234567"[(bits >> (5 * place)) as usize % 32];
    out.extend((0..7).map(|place| char::from(digit(place))));
}

/// An address in 32.0.0.0 to 95.255.255.255 that ends in `zeros` zero bits. Listed numbers get the
/// one half of those, and unlisted numbers the other.
fn push_address(i: u64, zeros: u32, out: &mut String) {
    let (width, half) = (30 - zeros, 1 << (29 - zeros));
    let mut bits = i % half + if i >= FIRST_UNLISTED { half } else { 0 };
    for _ in 0..2 {
        bits = bits.wrapping_mul(0x9e37_79b9) % (1 << width);
        bits ^= bits >> (width / 2);
    }
    _ = write!(out, "{}", Ipv4Addr::from((32 << 24) + ((bits as u32) << zeros)));
}

/// An IPv6 address, and the prefix length of its entry. The first 47 entries have the lengths
/// below 48, and lie inside one another. Each other number has a /48 of its own in 2a00::/13.
fn ipv6_address(i: u64) -> (Ipv6Addr, u64) {
    if i < 47 {
        return ((1 << 127 | u128::from(i) << 64).into(), i + 1);
    }
    let host = u128::from(mix(i)) << 16 | 1;
    ((0x2a00 << 112 | u128::from(shuffle(i)) << 80 | host).into(), 48 + i % 81)
}

fn push_own_domain(i: u64, out: &mut String) {
    push_name(i, '-', out);
    out.extend(["-", word(mix(i) >> 8), word(mix(i) >> 16), ".test"]);
}

fn push_shared_domain(i: u64, out: &mut String) {
    let random = mix(i) >> 8;
    if random.is_multiple_of(5) {
        return out.push_str("gmail.com");
    }
    let rank = (random >> 16) % (1 << ((random >> 8) % 20));
    out.extend([word(rank), word(rank >> 5)]);
    if rank >> 10 > 0 {
        _ = write!(out, "{}", rank >> 10);
    }
    out.push_str(".test");
}

fn push_recipient(i: u64, out: &mut String) {
    let mailbox = i / ENTRIES_PER_MAILBOX;
    push_name(mailbox, '.', out);
    out.extend(["@", word(mailbox), ".rcpt.test"]);
}

fn push_alias(alias: u64, out: &mut String) {
    push_name(alias, '_', out);
    out.extend(["@", word(alias / ALIASES_PER_MAILBOX), ".rcpt.test"]);
}

/// A line of a virtual table.
pub fn push_alias_row(alias: u64, out: &mut String) {
    push_alias(alias, out);
    out.push(' ');
    push_recipient(alias / ALIASES_PER_MAILBOX * ENTRIES_PER_MAILBOX, out);
}

fn word(number: u64) -> &'static str {
    WORDS[number as usize % WORDS.len()]
}

/// Maps the numbers below 2^35 to themselves in a random order.
fn shuffle(number: u64) -> u64 {
    let round = |bits: u64| {
        let bits = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) & ((1 << 35) - 1);
        bits ^ (bits >> 17)
    };
    round(round(number ^ SEED))
}

/// The SHA-256 of a generated mailbox in its canonical form, which at Gmail has no dots.
pub fn mailbox_hash(mailbox: &str) -> [u8; 32] {
    match mailbox.strip_suffix("@gmail.com") {
        Some(user) => Sha256::digest(user.replace('.', "") + "@gmail.com").into(),
        None => Sha256::digest(mailbox).into(),
    }
}

/// Lists of every field that together have about this many entries, in equal parts as far as
/// the limit of 100,000 patterns allows.
pub fn every_field(entries: u64) -> [List; 9] {
    use Shape::*;
    let patterns = (entries / 9).min(100_000 / 3);
    let others = (entries - 3 * patterns) / 6;
    [
        Mailboxes,
        Networks,
        Ipv6Networks,
        ClientNames,
        HeloNames,
        DisplayNames,
        Subjects,
        HeaderLines,
        Links,
    ]
    .map(|shape| {
        let is_pattern = matches!(shape, DisplayNames | Subjects | HeaderLines);
        List { shape, first: 0, entries: if is_pattern { patterns } else { others } }
    })
}

fn mix(number: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&number.to_le_bytes(), SEED)
}
