//! Asks before the form queues jobs that rent machines.

use askama::Template;
use nibble::msg;
use nibble::params::{self, Backend, Machine, Provider, Request, Values};
use nibble::protocol::cluster::RentedMachines;
use nibble::util::i18n::Lang;
use serde_json::json;

use super::FormState;
use crate::queue::{Variation, request_hash};
use crate::wording::duration;

#[derive(Template)]
#[template(path = "billing.html")]
pub struct BillingQuestion {
    lang: Lang,
    machines: Vec<(Provider, &'static Machine)>,
    terms: String,
    /// The button sends this back, so that it confirms the values that were asked about and no others.
    answer: String,
    is_sweep: bool,
    sweeps_grid: bool,
}

/// Returns the values of each placement that a sweep's jobs have. It ignores the grid's other axes.
fn placements(shared: Values, variation: &Variation) -> Vec<Values> {
    let Variation::Grid(grid) = variation else { return vec![shared] };
    let axes =
        grid.iter().filter_map(|(name, values)| Some((params::named(name)?, values.as_array()?)));
    let axes = axes.filter(|(field, _)| Backend::PARAMETERS.contains(&&*field.name));
    axes.fold(vec![shared], |so_far, (field, values)| {
        let with = |earlier: &Values, value: &serde_json::Value| {
            earlier.clone().into_iter().chain([(field.name.clone(), value.clone())]).collect()
        };
        // No sweep is longer, and its own check says so.
        let all = so_far.iter().flat_map(|earlier| values.iter().map(|value| with(earlier, value)));
        all.take(crate::queue::MAX_SWEEP_JOBS).collect()
    })
}

impl BillingQuestion {
    /// Returns the question about a form that would rent machines. `is_sweep` says whether the form
    /// is submitted as a sweep.
    pub fn of(
        filled: &FormState,
        is_sweep: bool,
        offer: Option<&RentedMachines>,
        lang: Lang,
    ) -> Option<BillingQuestion> {
        let offer = offer?;
        let (shared, variation) = filled.sweep();
        let asked = [("job", json!(shared)), ("sweep", json!(is_sweep.then_some(&variation)))];
        let answer = request_hash(&asked.into_iter().map(|(key, own)| (key.into(), own)).collect());
        let jobs = if is_sweep { placements(shared, &variation) } else { vec![shared] };
        let mut machines = Vec::from_iter(jobs.into_iter().filter_map(|values| {
            let job = Request::new(values).resolve().0.job;
            let rental = job.backend.rental()?;
            let mut offered = offer.machines(rental).into_iter();
            let machine = offered.find(|own| job.pool().is_none_or(|name| name == own.name))?;
            Some((rental.provider, machine))
        }));
        machines.dedup();
        let limit = duration(f64::from(offer.time_limit_minutes.get()) * 60.0, lang);
        let terms = msg!("billing-terms", limit = limit).render(lang);
        let sweeps_grid = filled.sweeps_grid;
        let question = BillingQuestion { lang, machines, terms, answer, is_sweep, sweeps_grid };
        (!question.machines.is_empty()).then_some(question)
    }

    pub fn is_answered_by(&self, filled: &FormState) -> bool {
        filled.billing_answer.as_ref() == Some(&self.answer)
    }
}
