//! Where the items of one line go and which fields its entries get; the notices about lines that
//! are worth a look, and the comment that says that somebody has looked.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;

use super::input::{Window, count_lines, whole_lines};
use super::tail::Values;
use super::{Cause, Fault, Item, Problem};
use crate::address::KeyKind;
use crate::entry::{Effect, Entry, EntryError, Field, FieldSet, Pattern, Syntax, Target};
use crate::text::lossy;

/// A callback that gets each item with the number of its line.
pub type Sink<'s> = &'s mut dyn FnMut(u64, Item<'_>);

/// The line that is being read, how it is to be read, and where its items go.
pub struct Out<'s> {
    pub number: u64,
    pub text: &'s str,
    /// The fields of entries that name none; empty if neither the options nor the name tell.
    pub fields: FieldSet,
    pub values: Values,
    pub is_allow_list: bool,
    pub needs_proof: bool,
    pub sink: Sink<'s>,
}

impl<'s> Out<'s> {
    #[inline]
    pub fn new(number: u64, text: &'s str, fields: FieldSet, sink: Sink<'s>) -> Self {
        Self {
            number,
            text,
            fields,
            values: Values::Remarks,
            is_allow_list: false,
            needs_proof: false,
            sink,
        }
    }

    #[inline]
    pub fn entry(&mut self, entry: Entry<'_>) {
        if entry.conditions.verified.is_some() && entry.field != Field::Sender {
            return self.problem(&EntryError::VerifiedField.into());
        }
        (self.sink)(self.number, Item::Entry(entry));
    }

    pub fn problem(&mut self, cause: &Cause) {
        (self.sink)(self.number, Item::Problem(Problem::new(self.text, cause)));
    }

    pub fn skip(&mut self, reason: &'static str) {
        (self.sink)(self.number, Item::Skipped(reason));
    }

    pub fn notice(&mut self, concern: Concern) {
        (self.sink)(self.number, Item::Notice(Notice { line: self.text.into(), concern }));
    }

    /// Whether an entry with this effect lets mail pass, as an allow or an exception does.
    pub fn lets_pass(&self, effect: &Effect) -> bool {
        match effect {
            Effect::Allow | Effect::Stop => true,
            Effect::Listed => self.is_allow_list,
            Effect::Block | Effect::Access(..) => false,
        }
    }

    /// Emits a target that has neither conditions nor an action.
    #[inline]
    pub fn listed(&mut self, target: Target<'_>) -> Result<(), Cause> {
        self.in_each_field(Entry::listed(target))
    }

    /// Emits the entry once for each of `self.fields` that its target suits.
    #[inline]
    pub fn in_each_field(&mut self, entry: Entry<'_>) -> Result<(), Cause> {
        if self.fields.is_empty() && !matches!(entry.target, Target::Pattern(_)) {
            self.entry(entry);
            return Ok(());
        }
        self.spread(entry)
    }

    /// The slow path of [`Self::in_each_field`].
    fn spread(&mut self, entry: Entry<'_>) -> Result<(), Cause> {
        let mut wanted = self.fields;
        let is_about_hosts = wanted.contains(Field::Helo) || wanted.contains(Field::Link);
        match entry.target {
            _ if wanted.is_empty() => wanted.insert(entry.field),
            _ if entry.conditions.verified.is_some()
                && entry.field == Field::Sender
                && wanted.contains(Field::Sender) =>
            {
                wanted = FieldSet::of(Field::Sender);
            }
            Target::Anyone => wanted = FieldSet::of(Field::Sender),
            Target::Network(_) if wanted.contains(Field::Sender) || !is_about_hosts => {
                wanted.insert(Field::Client);
            }
            _ => {}
        }
        let mut fields = wanted.iter().filter(|&field| can_be(&entry.target, field));
        let mut field = match fields.next() {
            _ if self.fields == FieldSet::of(Field::Header)
                && !can_be(&entry.target, Field::Header) =>
            {
                return Err(EntryError::NoRegex.into());
            }
            first => first.ok_or(Cause::NotOfField(wanted))?,
        };
        for next in fields {
            self.as_field(std::mem::replace(&mut field, next), entry.clone());
        }
        self.as_field(field, entry);
        Ok(())
    }

    /// Emits the entry in one field, with notices about a doubtful glob.
    #[inline]
    fn as_field(&mut self, field: Field, mut entry: Entry<'_>) {
        entry.field = field;
        if let Target::Pattern(Pattern::Glob(glob)) = &mut entry.target {
            if glob.contains(['[', '^', '$', '|'])
                || glob.split_once('@').is_some_and(|it| has_dot_star(it.0))
            {
                self.notice(Concern::GlobLikeRegex);
            }
            if field == Field::Sender && is_about_domains(glob) {
                let any_host = if glob.starts_with('.') { "*" } else { "" };
                *glob = format!("*@{any_host}{glob}").into();
                self.notice(Concern::DomainGlob);
            }
        }
        self.entry(entry);
    }
}

/// Whether a glob's user part has a regex's `.*`, as in `promo.*`. `*.*.*` only counts dots.
fn has_dot_star(user: &str) -> bool {
    user.contains(".*") && !user.contains("*.*")
}

/// Whether a glob without an `@` is meant for domains, as `support*.example` is.
fn is_about_domains(glob: &str) -> bool {
    let is_top_level = |label: &str| !label.is_empty() && !label.contains(['*', '?']);
    !glob.contains('@')
        && !glob.starts_with('*')
        && glob.rsplit_once('.').is_some_and(|(_, last)| is_top_level(last))
}

/// Whether a field can have this target.
#[inline]
fn can_be(target: &Target, field: Field) -> bool {
    let syntax = field.syntax();
    let takes_mailboxes = matches!(syntax, Syntax::Address | Syntax::HostOrMailbox);
    let takes_domains = takes_mailboxes || syntax == Syntax::Host;
    match target {
        Target::Key(key, _) => match key.kind() {
            KeyKind::Domain => takes_domains,
            KeyKind::Mailbox => takes_mailboxes,
            KeyKind::LocalPart | KeyKind::Null => syntax == Syntax::Address,
        },
        Target::Hash(..) => takes_domains,
        Target::Pattern(Pattern::Glob(glob)) => {
            takes_mailboxes || takes_domains && !glob.contains('@')
        }
        Target::Pattern(Pattern::Regex(_)) => true,
        Target::Pattern(Pattern::Text(_)) => syntax == Syntax::Text,
        Target::Network(_) => matches!(syntax, Syntax::Host | Syntax::HostOrMailbox),
        Target::Anyone => syntax == Syntax::Address,
    }
}

/// A line that is no error, though its owner may have meant something else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice<'a> {
    pub line: Cow<'a, str>,
    pub concern: Concern,
}

/// Why a line is worth a look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    Remark,
    RemarkLikeAction,
    AllowLikeRemark,
    DomainGlob,
    GlobLikeRegex,
    AtDotDomain,
    WebHost,
    DeadInSpamAssassin,
    Include,
    OtherField,
    ActionInText,
    NetworkOrder,
    RealAddress,
    ExpiredZone,
    UnknownExpiry,
    Conditional,
    OwnerSubdomains,
}

impl Concern {
    /// How the line was read, then "; " and what to do.
    pub fn message(self) -> &'static str {
        match self {
            Self::Remark => {
                "the entry counts, and the words after it are read as a remark; put # before them, \
                 or set format = \"access\" if they name a restriction class"
            }
            Self::RemarkLikeAction => {
                "the entry counts, and the words after it are read as a remark, though the first \
                 names an action; write that in capitals, or put # before it"
            }
            Self::AllowLikeRemark => {
                "the word after the entry lets the mail pass, though it may only begin a remark; \
                 put # before the remark"
            }
            Self::DomainGlob => {
                "this glob is read as one for domains; put *@ before it, or @ into it for users"
            }
            Self::GlobLikeRegex => {
                "this looks like a regex, but only * and ? are special in it and a dot is a dot; \
                 put a regex between slashes"
            }
            Self::AtDotDomain => {
                "this covers the domain as well as its subdomains, as in amavis; \
                 leave out the @. for both, or the @ for subdomains alone"
            }
            Self::WebHost => {
                "this lists the host www, from which mail seldom comes; write the domain alone"
            }
            Self::DeadInSpamAssassin => {
                "this matches nobody in SpamAssassin, but blocks here; \
                 write it with a *, as in *@example.com, or remove it"
            }
            Self::Include => {
                "the included file is not read; name it as a list, if it holds senders"
            }
            Self::OtherField => {
                "this directive is not read; write its values as link: or subject: entries"
            }
            Self::ActionInText => {
                "the whole line is read as the text, though a part looks like an action or a \
                 condition; put the text in double quotes"
            }
            Self::RealAddress => {
                "this blocks the domain, though dnsmasq gives it a real address; \
                 remove the line if it is one of your own hosts"
            }
            Self::ExpiredZone => {
                "this time has passed, so every zone with this list answers SERVFAIL; \
                 fetch or make the file again"
            }
            Self::UnknownExpiry => {
                "the row counts for good, since its expiry cannot be read; \
                 write it as 2027-01-31 or 2027-01-31 12:00"
            }
            Self::Conditional => {
                "the line counts, though the if above it depends on the SpamAssassin installation; \
                 move it out of the block, or remove it"
            }
            Self::OwnerSubdomains => {
                "the row applies to recipients at this domain, but not at its subdomains; \
                 add a row for each subdomain that gets mail"
            }
            Self::NetworkOrder => {
                "this narrower network wins, though a Postfix cidr table would never reach it; \
                 move it above the wider one, or set format = \"cidr\""
            }
        }
    }
}

/// The lines of a file whose findings `lint` is told to accept.
#[derive(Clone, Debug, Default)]
pub struct Acknowledged {
    whole_file: bool,
    lines: HashSet<u64>,
}

impl Acknowledged {
    /// Finds the comments `# lint: ok` and `# lint: ok file`. `None` if the input is no text.
    pub fn read(input: Box<dyn Read + Send>) -> Option<Self> {
        Self::find(input).ok()
    }

    fn find(input: Box<dyn Read + Send>) -> Result<Self, Fault> {
        let (mut window, mut found) = (Window::binary(input)?.into_text()?, Self::default());
        let mut number = 1;
        while let Some(bytes) = window.take_whole(number, whole_lines)? {
            if bytes.contains(&b'#') {
                for (number, line) in (number..).zip(lossy(&bytes).lines()) {
                    line.split('#').skip(1).for_each(|comment| found.note(number, comment));
                }
            }
            number += count_lines(&bytes);
        }
        Ok(found)
    }

    fn note(&mut self, number: u64, comment: &str) {
        let comment = comment.to_ascii_lowercase();
        let Some(words) = comment.trim_start().strip_prefix("lint:") else { return };
        let mut words = words.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        if words.next() == Some("ok") {
            self.whole_file |= words.next() == Some("file");
            self.lines.insert(number);
        }
    }

    pub fn covers(&self, line: u64) -> bool {
        self.whole_file || self.lines.contains(&line)
    }
}
