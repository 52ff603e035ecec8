//! Generated lists and queries. Entry `i` is a function of `i`, so nothing is stored and the
//! right verdict of every query is known.

use std::fmt::Write;

const SEED: u64 = 0x5eed_b100_3a7e;
/// No list reaches this number, so senders from here on are clean.
const FIRST_UNLISTED: u64 = 1 << 34;
const ENTRIES_PER_MAILBOX: u64 = 100;
const ALIASES_PER_MAILBOX: u64 = 2;
const WORDS: [&str; 32] = [
    "alpha", "birch", "cargo", "delta", "ember", "fjord", "grove", "haven", "info", "jade", "kite",
    "lumen", "mail", "news", "offer", "promo", "quill", "river", "sales", "team", "union", "vista",
    "wharf", "xenon", "yard", "zest", "shop", "deals", "north", "cloud", "media", "post",
];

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
    /// Single IPv4 addresses. Its queries have a client in place of the sender, as do the next one's.
    Addresses,
    /// IPv4 networks from /24 to /32.
    Networks,
}

#[derive(Clone, Copy, Debug)]
pub struct List {
    pub shape: Shape,
    /// The number of its first entry.
    pub first: u64,
    pub entries: u64,
}

#[derive(Clone, Copy)]
pub struct Queries {
    pub list: List,
    pub percent_listed: u64,
    /// Each recipient is as likely to be asked for under each of its aliases as under its own name.
    pub has_aliases: bool,
}

#[derive(Default)]
pub struct Query {
    pub sender: String,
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
        let (sender, recipient) = match shape {
            _ if query.is_listed => (listed, listed),
            // The hard case: sender and recipient are both known, but not together.
            Shape::Scoped if n.is_multiple_of(2) => {
                (listed, (listed + ENTRIES_PER_MAILBOX) % entries)
            }
            _ => (unlisted, listed),
        };
        query.sender.clear();
        shape.push_sender(sender, &mut query.sender);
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
    pub fn push_entry(self, i: u64, out: &mut String) {
        match self {
            Self::Domains | Self::DeepSubdomains => push_own_domain(i, out),
            Self::Scoped => {
                self.push_sender(i, out);
                out.push_str(" recipient=");
                push_recipient(i, out);
            }
            Self::Networks => {
                self.push_sender(i, out);
                _ = write!(out, "/{}", 24 + i % 9);
            }
            Self::Patterns => push_form(PATTERNS[i as usize % PATTERNS.len()].0, i, out),
            _ => self.push_sender(i, out),
        }
    }

    /// A sender that entry `i` matches, and no other entry.
    fn push_sender(self, i: u64, out: &mut String) {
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
        }
    }
}

/// Each with a sender that it matches. `%` stands for the entry's own name.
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
    let mut bits = i ^ SEED;
    for _ in 0..2 {
        bits = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) & ((1 << 35) - 1);
        bits ^= bits >> 17;
    }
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
    _ = write!(out, "{}", std::net::Ipv4Addr::from((32 << 24) + ((bits as u32) << zeros)));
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

fn mix(number: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&number.to_le_bytes(), SEED)
}
