//! rbldnsd's zone files, from their lines to the text of each answer. The first byte is the type.

use std::io::Cursor;

use bloomgate::entry::{Effect, MAX_TXT_BYTES, ZoneData, ZoneSetting};
use bloomgate::index::Record;
use bloomgate::list::{Format, Item, ReadOptions, Reader};

const FORMATS: [Format; 7] = [
    Format::Combined,
    Format::Dnset,
    Format::Ip4set,
    Format::Ip4tset,
    Format::Ip4trie,
    Format::Ip6tset,
    Format::Ip6trie,
];
/// A few compressed bytes can stand for millions of lines.
const ENTRIES_EXAMINED: usize = 200;

pub fn check(input: &[u8]) {
    let Some((choice, file)) = input.split_first() else { return };
    let format = FORMATS[usize::from(choice.wrapping_sub(b'0')) % FORMATS.len()];
    let options = ReadOptions { format, ..Default::default() };
    let (mut settings, mut records) = (Vec::new(), Vec::new());
    let keep = |line, item: Item| match item {
        Item::Setting(setting) => settings.push(setting),
        Item::Entry(entry) if records.len() < ENTRIES_EXAMINED => {
            records.push(Record { entry: entry.into_owned(), source: 0, line });
        }
        _ => {}
    };
    let reader = Reader::new(Box::new(Cursor::new(file.to_vec())), "zone", &options);
    if reader.and_then(|reader| reader.for_each(keep)).is_err() {
        return;
    }
    let stored = serde_json::to_vec(&settings).unwrap();
    assert_eq!(serde_json::from_slice::<Vec<ZoneSetting>>(&stored).unwrap(), settings);
    let data = ZoneData::new(settings.iter().map(|setting| (0, setting)));
    for record in &records {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        assert_eq!(Record::decode(&bytes).as_ref(), Some(record));
        assert!(matches!(record.entry.effect, Effect::Listed | Effect::Stop));

        let value = record.entry.zone_value.as_ref().expect("every entry has a value");
        let (dataset, (code, text)) = (data.dataset(value.dataset_in(0)), data.complete(value, 0));
        assert!(value.default == 0 || code.is_some(), "its default value is known");
        assert_eq!(value.dataset > 0, format == Format::Combined);
        assert!(dataset.subzones().next().is_some(), "it answers somewhere");
        assert!(dataset.expand(text, "192.0.2.1").len() < 4 * MAX_TXT_BYTES);
    }
}
