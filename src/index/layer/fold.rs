//! Making one new index of an index and its layer.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::apply::SlotWriter;
use super::frames::{Layer, State};
use super::table::Layered;
use crate::filter::FilterSpec;
use crate::index::record::decode_stored;
use crate::index::{BuildOptions, Builder, Draft, Index, IndexError, Table};
use crate::parallel;

/// A layer may take this much, however small its index is.
const LEAST_MEMORY_BYTES: u64 = 256 << 10;
const LEAST_FILE_BYTES: u64 = 1 << 20;
/// Each command reads the whole layer.
const MOST_FILE_BYTES: u64 = 128 << 20;

impl Layered {
    /// Whether the layer has grown to an eighth of the index, in memory or on disk. With the
    /// usual filter, that is when about 1.5% of the entries have changed.
    pub fn wants_fold(&self) -> bool {
        self.layer.as_ref().is_some_and(|layer| {
            layer.places.memory_bytes() > (self.base.memory_bytes() / 8).max(LEAST_MEMORY_BYTES)
                || layer.log.bytes()
                    > (self.base.file_bytes() / 8).clamp(LEAST_FILE_BYTES, MOST_FILE_BYTES)
        })
    }

    /// Writes the same entries and summary into the draft. It needs no source, and takes as long
    /// as a compile.
    pub fn fold(&self, draft: &Draft, filter: FilterSpec) -> Result<Index, IndexError> {
        let sha1_keys = self.summary().has_sha1_keys;
        let options =
            BuildOptions { filter, sha1_keys, keeps_repeats: true, ..BuildOptions::default() };
        let (builder, next_part) = (Builder::new(draft, options), AtomicUsize::new(0));
        let fed = parallel::on_threads(parallel::cores().min(self.part_count()), || {
            let (mut feeder, mut bytes) = (builder.feeder(), Vec::new());
            let parts = std::iter::repeat_with(|| next_part.fetch_add(1, Relaxed));
            for part in parts.take_while(|&part| part < self.part_count()) {
                if part == 0 {
                    self.patterns().iter().try_for_each(|record| feeder.add(record))?;
                    for (&(source, line), setting) in &self.contents().zone_settings {
                        feeder.add_setting(source, line, setting.clone());
                    }
                }
                self.for_each_row_in_part(part, &mut bytes, |encoded| {
                    Ok::<_, IndexError>(feeder.add(&self.numbered(decode_stored(encoded)?))?)
                })?;
            }
            Ok::<_, IndexError>(feeder.finish()?)
        });
        fed.into_iter().collect::<Result<(), _>>()?;
        builder.finish(self.summary().clone(), drop)
    }

    /// This version over the index that an earlier one was folded into. Nothing if it does not
    /// follow from that one, or numbers its sources otherwise.
    pub fn rebased(&self, folded_from: &Self, index: Index) -> Result<Option<Self>, IndexError> {
        let (folded, since) = (Self::from(index), folded_from.layer_bytes());
        if self.is_same(folded_from) {
            return Ok(Some(folded));
        }
        let follows = self.base.build_id() == folded_from.base.build_id()
            && self.layer_bytes() > since
            && self.numbers() == folded_from.numbers();
        let Some(old) = self.layer.as_ref().filter(|_| follows) else { return Ok(None) };

        let then = folded_from.layer.as_ref().map(|layer| &layer.state.recipients);
        let mut recipients = old.state.recipients.clone();
        recipients.retain(|recipient, now| then.and_then(|it| it.get(recipient)) != Some(now));
        let state = State { summary: self.summary().clone(), recipients, ..State::default() };
        let (mut writer, mut bytes) = (SlotWriter::new(&folded, state), Vec::new());
        for place in self.places_within(0, u64::MAX) {
            if u64::from(place.offset) >= since {
                writer
                    .write(place.slot, self.rows_of(place.slot, self.numbers(), &mut bytes)?.0)?;
            }
        }
        let mut layer = Layer::empty(&folded.base);
        layer.push(&folded.base, writer.state, Some(self.patterns()), &writer.blocks)?;
        Ok(Some(folded.with_layer(layer)))
    }
}
