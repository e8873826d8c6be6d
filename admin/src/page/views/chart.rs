//! The last day's jobs, as stacked bars.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::page::audit_stats::{AuditStats, OutcomeKind, SLOT_SECONDS, SLOTS};

/// The minimum height, as a percentage of the chart. It keeps one refusal among a million calls visible.
const MIN_BAR_HEIGHT: f64 = 1.5;

pub(super) fn chart(stats: &AuditStats, now: Timestamp) -> Value {
    let last = now.as_second() / SLOT_SECONDS;
    let slots: Vec<_> = (last - SLOTS + 1..=last)
        .map(|slot| (slot, stats.slots.get(&slot).copied().unwrap_or_default()))
        .collect();
    let top = round_up(slots.iter().map(|(_, counts)| sum(*counts)).max().unwrap_or(0));
    let bar = |(index, (slot, counts)): (usize, &(i64, [u64; 3]))| {
        let mut y = 100.0;
        let parts = OutcomeKind::ALL.into_iter().zip(*counts).filter(|(_, count)| *count > 0).map(
            |(ending, count)| {
                let height = (count as f64 / top as f64 * 100.0).max(MIN_BAR_HEIGHT);
                y -= height;
                json!({ "ending": ending, "y": format!("{y:.2}"), "height": format!("{height:.2}") })
            },
        );
        let start =
            Timestamp::from_second(slot * SLOT_SECONDS).unwrap_or_default().strftime("%H:%M").to_string();
        json!({
            "x": format!("{:.2}", index as f64 * 100.0 / SLOTS as f64),
            "start": start, "is_labelled": slot % 8 == 0 && index < SLOTS as usize - 2,
            "counts": counts, "parts": parts.collect::<Vec<_>>(),
        })
    };
    json!({
        "top": top,
        "totals": OutcomeKind::ALL.map(|ending| sum(slots.iter().map(|(_, counts)| counts[ending as usize]))),
        "bars": slots.iter().enumerate().map(bar).collect::<Vec<_>>(),
    })
}

fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

/// Rounds up to a round, even number, so that the middle of the axis is a whole number.
fn round_up(most: u64) -> u64 {
    let step = 10_u64.pow(most.max(1).ilog10()).max(2);
    most.max(1).div_ceil(step).saturating_mul(step)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_scale_is_round_and_holds_the_tallest_bar() {
        assert_eq!([0, 3, 10, 11, 4321].map(super::round_up), [2, 4, 10, 20, 5000]);
    }
}
