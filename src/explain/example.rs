//! Making up a mail that an entry matches, to ask the engine what becomes of it.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv6Addr};

use smallvec::SmallVec;

use crate::address::{Address, Key, KeyKind};
use crate::entry::{Entry, Field, Pattern, Reach, Target, Verified};
use crate::mail::{Check, Client, Fact, Mail, Proof, Signature, Signatures, Value};
use crate::pattern::PatternSet;

/// The client of a proven sender, unless its entry names a network.
const ANY_CLIENT: IpAddr = IpAddr::V6(Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1));

/// Two fillers with nothing in common, so that a pattern which matches one by chance is not taken
/// to match all.
pub const FILLERS: [Filler; 2] = [
    Filler { word: "q", domain: "q.qq", end: End::First },
    Filler { word: "lint-probe-7", domain: "any.lint-probe.invalid", end: End::Last },
];

/// The ascending positions of the patterns that seem to match anything, since they match several
/// unrelated values.
pub fn matching_anything(field: Field, set: &PatternSet) -> Vec<usize> {
    let values: &[&str] = match field {
        Field::Sender => &["q@q.qq", "lint-probe-7@any.lint-probe.invalid"],
        Field::Header => &["Q: q", "X-Lint-Probe-7: 7"],
        _ => &["q", "7", "any.lint-probe.invalid"],
    };
    let each = values.iter().map(|value| set.matching(value));
    let common = each.reduce(|mut common, more| {
        common.retain(|position| more.binary_search(position).is_ok());
        common
    });
    common.unwrap_or_default()
}

/// The made-up values that fill the parts of a mail which an entry leaves open.
pub struct Filler {
    word: &'static str,
    domain: &'static str,
    end: End,
}

enum End {
    First,
    Last,
}

impl Filler {
    /// Picks this filler's end of a range of clients or recipients.
    fn choose<T>(&self, first: T, last: T) -> T {
        match self.end {
            End::First => first,
            End::Last => last,
        }
    }

    fn anyone(&self) -> String {
        [self.word, "@", self.domain].concat()
    }

    /// Values that the entry matches. None can be made up for a hash or a regex.
    pub fn values<'a>(&'a self, entry: &'a Entry) -> SmallVec<[Cow<'a, str>; 2]> {
        let (word, is_sender) = (self.word, entry.field == Field::Sender);
        let mut values = SmallVec::new();
        match &entry.target {
            Target::Key(key, reach) if key.kind() == KeyKind::Domain => {
                let user = if is_sender { [word, "@"] } else { ["", ""] };
                if *reach != Reach::Subdomains {
                    values.push([user[0], user[1], key.as_str()].concat().into());
                }
                if *reach != Reach::Itself {
                    values.push([user[0], user[1], word, ".", key.as_str()].concat().into());
                }
            }
            Target::Key(key, _) => values.push(key.example(word, self.domain)),
            Target::Pattern(Pattern::Glob(glob)) if glob.contains('@') || !is_sender => {
                values.push(glob.replace('*', word).replace('?', &word[..1]).into());
            }
            Target::Pattern(Pattern::Text(text)) => {
                values.push(entry.target.to_string().into());
                if entry.field == Field::Subject {
                    let within = Pattern::Text(format!("{word} {text} {word}").into());
                    values.push(Target::Pattern(within).to_string().into());
                }
            }
            Target::Network(it) => {
                values.push(self.choose(it.first(), it.last()).to_string().into())
            }
            Target::Anyone => values.push(self.anyone().into()),
            Target::Pattern(_) | Target::Hash(..) => {}
        }
        values
    }

    /// Calls `visit` with a mail and a recipient that meet the entry's conditions. The mail holds
    /// `value`, one of [`Self::values`]. `recipients` are those of the entry's list.
    pub fn with_mail<T>(
        &self,
        (entry, value): (&Entry, &str),
        recipients: &[Key],
        visit: impl FnOnce(&Mail, Option<&Address>) -> T,
    ) -> T {
        let conditions = &entry.conditions;
        let recipient =
            conditions.recipient.as_ref().or(self.choose(recipients.first(), recipients.last()));
        let recipient = recipient.map(|key| key.example(self.word, self.domain));
        let proof = conditions.verified.filter(|&how| how != Verified::No).map(|_| {
            let domain = Address::parse(value).domain().into();
            let signatures = Signatures::Seen(vec![Signature { domain, check: Check::Pass }]);
            Proof { spf: Check::Pass, signatures }
        });
        let address = conditions.client.map(|net| self.choose(net.network(), net.broadcast()));
        let client = Client {
            address: address.or(proof.as_ref().map(|_| ANY_CLIENT)),
            helo: conditions.helo.as_ref().map(Key::as_str),
            ..Client::default()
        };
        let fact = match entry.field {
            Field::Sender => Fact::envelope(Value::Address(Address::parse(value))),
            field => Fact::asked_as(field, value),
        };
        let mail = Mail { client, proof: proof.as_ref(), ..Mail::default() };
        visit(&mail.with_only(&fact), recipient.as_deref().map(Address::parse).as_ref())
    }
}
