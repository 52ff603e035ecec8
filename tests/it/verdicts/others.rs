//! The shortcut by which `lint` spares itself a trace, held against the trace.

use bloomgate::address::{Address, HashKind, Key};
use bloomgate::compile::{Job, SourceFile};
use bloomgate::decision::{List, ListKind, ListRules, Query, Rulebook, Sender, Slot, Step};
use bloomgate::entry::Target;
use bloomgate::index::Draft;
use bloomgate::list::parse_entry;
use fastrand::Rng;

fn list(rules: ListRules, text: &str) -> List {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let (sources, draft) = (SourceFile::all_in(file.path()).unwrap(), Draft::unnamed().unwrap());
    let index = Job::new(&sources, &Default::default()).run(&draft).unwrap();
    index.load().unwrap();
    List::new(rules, std::sync::Arc::new(index), None).unwrap()
}

const KEYS: [&str; 8] =
    ["a@x.test", "a+t@x.test", "ab@gmail.com", "x.test", "s.x.test", "y.test", "a@", "<>"];
const OTHER_TARGETS: [&str; 5] = ["@x.test", ".x.test", "a*@*.test", "/^a/", "*"];
const CONDITIONS: [&str; 6] =
    ["", "", " recipient=u@r.test", " recipient=r.test", " client=192.0.2.0/24", " helo=h.test"];
const SENDERS: [&str; 7] = [
    "a@x.test",
    "a+t@x.test",
    "A.B@googlemail.com",
    "a@s.x.test",
    "b@y.test",
    "SRS0=HHH=TT=x.test=a@y.test",
    "<>",
];

fn any_line(random: &mut Rng) -> String {
    let key = random.choice(KEYS).unwrap();
    let target = match random.u8(..3) {
        0 => key.into(),
        1 => random.choice(OTHER_TARGETS).unwrap().into(),
        _ => {
            let kinds = [HashKind::Fingerprint, HashKind::Sha1, HashKind::Sha256];
            Key::parse(key).unwrap().digest(random.choice(kinds).unwrap()).to_string()
        }
    };
    format!("{target}{} BLOCK\n", random.choice(CONDITIONS).unwrap())
}

#[test]
fn an_entry_that_is_said_to_match_alone_has_no_other_in_its_trace() {
    let (mut alone, mut in_company) = (0, 0);
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let line = [random.choice(KEYS).unwrap(), random.choice(CONDITIONS).unwrap()].concat();
        let own = parse_entry(&line).unwrap();
        let Target::Key(key, _) = &own.target else { panic!("{line} has no key") };
        // The third and fourth list bring in the filter that small lists share.
        let mut texts = vec![String::new(); random.usize(1..5)];
        texts[0] = line + "\n";
        for _ in 0..2 {
            let number = random.usize(..texts.len());
            texts[number] += &any_line(random);
        }
        let named = |(number, text): (usize, &String)| {
            list(ListRules::new(&number.to_string(), ListKind::Block), text)
        };
        let lists: Vec<_> = texts.iter().enumerate().map(named).collect();
        let slot = Slot { list: &lists[0], key, conditions: &own.conditions };
        let is_in_slot = |list: &str, line: &str| {
            let entry = parse_entry(line).unwrap();
            let has_key = match &entry.target {
                Target::Key(listed, _) => listed == key,
                Target::Hash(digest, _) => digest.fingerprint() == key.fingerprint(),
                _ => false,
            };
            list == "0" && has_key && entry.conditions == own.conditions
        };
        let rulebook = Rulebook::new(Default::default(), lists.clone(), false);
        for sender in SENDERS {
            let query = Query {
                senders: &[Sender::typed(sender)],
                recipient: Some(&Address::parse("u+t@r.test")),
                client: "192.0.2.1".parse().ok(),
                helo: Some("h.test"),
                is_authenticated: false,
            };
            let has_other = rulebook.trace(&query).1.iter().any(|step| {
                matches!(step, Step::Match { citation, .. } if !is_in_slot(&citation.list, &citation.entry))
            });
            let is_alone = !rulebook.may_match_beyond(&slot, &query);
            assert!(!(is_alone && has_other), "seed {seed}: {sender} in {texts:?}");
            alone += usize::from(is_alone);
            in_company += usize::from(has_other);
        }
    }
    assert!(alone > 500 && in_company > 500, "{alone} alone, {in_company} not");
}
