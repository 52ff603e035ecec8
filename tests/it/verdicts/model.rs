//! Random lists, judged by bloomgate and by a model that tries every entry in turn.

use bloomgate::action::Action;
use bloomgate::address::Address;
use bloomgate::decision::{ListKind, ListRules, Query, Sender};
use bloomgate::wait::Wait;
use fastrand::Rng;

use super::{answer, list, rulebook};

const SENDERS: [&str; 6] = ["a@x.test", "a+t@x.test", "b@x.test", "a@s.x.test", "b@y.test", "<>"];
const RECIPIENTS: [&str; 4] = ["u@r.test", "u+t@r.test", "v@r.test", "u@q.test"];
const CLIENTS: [&str; 4] = ["192.0.2.1", "192.0.2.200", "198.51.100.1", "2001:db8::1"];
const HELOS: [&str; 2] = ["h.test", "i.test"];

/// A text in an entry, how specific it is, and the positions of the values that it matches.
type Choice = (&'static str, u8, &'static [usize]);

const ALLOW_PATTERN: u8 = 6;
const PATTERN: Choice = ("a*@*.test", 1, &[0, 1, 3]);
const TARGETS: [Choice; 11] = [
    ("a+t@x.test", 8, &[1]),
    ("a@x.test", 7, &[0, 1]),
    ("<>", 7, &[5]),
    ("s.x.test", 5, &[3]),
    ("x.test", 4, &[0, 1, 2, 3]),
    ("@x.test", 4, &[0, 1, 2]),
    (".x.test", 4, &[3]),
    (".test", 3, &[0, 1, 2, 3, 4]),
    ("b@", 2, &[2, 4]),
    PATTERN,
    ("*", 0, &[0, 1, 2, 3, 4]),
];
const ANY: Choice = ("", 0, &[0, 1, 2, 3]);
const RECIPIENT_CONDITIONS: [Choice; 5] = [
    ANY,
    ANY,
    (" recipient=r.test", 1, &[0, 1, 2]),
    (" recipient=u@r.test", 2, &[0, 1]),
    (" recipient=u@q.test", 2, &[3]),
];
const CLIENT_CONDITIONS: [Choice; 6] = [
    ANY,
    ANY,
    ANY,
    (" client=192.0.2.0/24", 24, &[0, 1]),
    (" client=192.0.2.1", 32, &[0]),
    (" client=2001:db8::/32", 32, &[3]),
];
const HELO_CONDITIONS: [Choice; 3] = [ANY, ANY, (" helo=h.test", 1, &[0])];

struct ModelList {
    rules: ListRules,
    /// Sender, recipient, client and HELO name; and whether the entry allows.
    entries: Vec<([Choice; 4], bool)>,
}

impl ModelList {
    fn random(random: &mut Rng) -> Self {
        let kind = random.choice([ListKind::Block, ListKind::Block, ListKind::Allow]).unwrap();
        let action =
            random.choice([Action::Reject, Action::Reject, Action::Tag, Action::Log]).unwrap();
        let rules =
            ListRules { action, is_final: random.u8(..5) == 0, ..ListRules::new("list", kind) };
        let entry = |_| {
            let choices =
                [&TARGETS[..], &RECIPIENT_CONDITIONS, &CLIENT_CONDITIONS, &HELO_CONDITIONS];
            (
                choices.map(|all| *random.choice(all).unwrap()),
                kind == ListKind::Allow || random.u8(..4) == 0,
            )
        };
        let is_lone_star = |parts: &[Choice; 4]| parts.map(|part| part.0).concat() == "*";
        Self {
            entries: (0..6).map(entry).filter(|(parts, _)| !is_lone_star(parts)).collect(),
            rules,
        }
    }

    fn text(&self) -> String {
        let line = |(parts, allows): &([Choice; 4], bool)| {
            let effect = if *allows && self.rules.kind == ListKind::Block { " OK\n" } else { "\n" };
            parts.map(|part| part.0).concat() + effect
        };
        self.entries.iter().map(line).collect()
    }

    fn best(&self, wants_allow: bool, asked: [usize; 4]) -> Option<impl Ord + use<>> {
        let matches = |parts: &[Choice; 4]| {
            parts.iter().zip(asked).all(|(part, value)| part.2.contains(&value))
        };
        let rank = |[target, recipient, client, helo]: [Choice; 4]| {
            let sender = if wants_allow && target == PATTERN { ALLOW_PATTERN } else { target.1 };
            (self.rules.is_final, recipient.1, sender, client.1.min(1) + helo.1, client.1)
        };
        let matching =
            self.entries.iter().filter(|(parts, allows)| *allows == wants_allow && matches(parts));
        matching.map(|(parts, _)| rank(*parts)).max()
    }
}

fn expected(lists: &[ModelList], asked: [usize; 4]) -> &'static str {
    let acting = || lists.iter().filter(|list| list.rules.action != Action::Log);
    let allow = acting().filter_map(|list| list.best(true, asked)).max();
    let standing = acting().filter(|list| list.best(false, asked) > allow);
    standing.map(|list| list.rules.action).max().map_or("pass", Action::name)
}

#[test]
fn scoped_verdicts_agree_with_a_naive_model() {
    let mut blocked = 0;
    for seed in 0..120 {
        let random = &mut Rng::with_seed(seed);
        let lists: Vec<_> = (0..random.usize(1..6)).map(|_| ModelList::random(random)).collect();
        let rulebook = rulebook(lists.iter().map(|one| list(one.rules.clone(), &one.text())));
        for _ in 0..60 {
            let asked = [SENDERS.len(), RECIPIENTS.len(), CLIENTS.len(), HELOS.len()]
                .map(|count| random.usize(..count));
            let query = Query {
                senders: &[Sender::typed(SENDERS[asked[0]])],
                recipient: Some(&Address::parse(RECIPIENTS[asked[1]])),
                client: CLIENTS[asked[2]].parse().ok(),
                helo: Some(HELOS[asked[3]]),
                is_authenticated: false,
            };
            let texts = || {
                lists
                    .iter()
                    .map(|one| format!("{:?}\n{}", one.rules, one.text()))
                    .collect::<String>()
            };
            let verdict = answer(&rulebook, &query);
            assert_eq!(verdict, expected(&lists, asked), "seed {seed}: {query:?}\n{}", texts());
            rulebook.decide_each(&query, |_, decision| {
                assert_eq!(Ok(decision), rulebook.decide(&query, Wait::Allowed))
            });
            blocked += usize::from(verdict != "pass");
        }
    }
    assert!(blocked > 500, "only {blocked} questions were blocked");
}
