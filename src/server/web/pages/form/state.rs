//! Parses a submission of the job form into the values that the form holds.

use nibble::params::{self, Params, Request, Values, plain};
use serde_json::Value;

use super::prefill;
use crate::queue::{Oversized, Variation};
use crate::web::form_values;

/// This hidden input is an idempotency key. It differs each time the form is shown, so that a
/// double click queues one job.
const TOKEN: &str = "form_token";
/// The page's script keeps the task, the hub and the width of its last update in this hidden input.
const BEFORE: &str = "form_before";
/// This hidden input says that the form has been refused, so that its errors outlast a new page.
const REFUSED: &str = "form_refused";
/// These buttons apply a preset. The first asks before it replaces any value of the user's.
pub const USE_PRESET: [(&str, PresetUse); 3] = [
    ("form_use_preset", PresetUse::Ask),
    ("form_replace_by_preset", PresetUse::Replace),
    ("form_fill_from_preset", PresetUse::Fill),
];
/// These buttons say what to do with a sweep's jobs that do not fit in memory.
pub const OVERSIZED: &str = "form_oversized";
/// This button applies the changes that its value holds as JSON, such as those suggested for a job
/// that does not fit in memory.
const REMEDY: &str = "form_remedy";
/// This button starts a job as it is, although it does not fit in memory.
const ANYWAY: &str = "form_anyway";
/// This field holds a sweep's grid, in lines such as `lora_rank = 8, 16`.
const GRID: &str = "form_grid";
/// This button queues the grid's jobs.
const SWEEPS: &str = "form_sweeps";
/// These buttons agree to rent machines, for a job or a ladder and for the grid's jobs.
const RENT: &str = "form_rent";
const RENT_FOR_GRID: &str = "form_rent_grid";
const IMPORT: &str = "form_import";
const DATASET_INFO: &str = "form_dataset_info";
pub const PRESET_NAME: &str = "form_preset";

/// A prompt with its answer and some replies, on which the form's rewards are tried.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Trial {
    pub prompt: String,
    pub answer: String,
    pub replies: String,
}

impl Trial {
    pub fn is_given(&self) -> bool {
        [&self.prompt, &self.answer, &self.replies].iter().any(|text| !text.is_empty())
    }

    /// Each line is a reply, unless lines of `---` separate longer ones.
    pub fn each_reply(&self) -> Vec<&str> {
        let separator = if self.replies.contains("\n---\n") { "\n---\n" } else { "\n" };
        let replies = self.replies.split(separator).map(|reply| reply.trim_matches('\n'));
        replies.filter(|reply| !reply.trim().is_empty()).collect()
    }
}

#[derive(Clone, Copy)]
pub enum PresetUse {
    Ask,
    Replace,
    /// The preset gives only the values that the user has not set.
    Fill,
}

/// The state of the job form.
#[derive(Clone, Default)]
pub struct FormState {
    /// The user has set these values. Every other field follows the task and the model.
    pub own: Values,
    /// These values of the user's have just changed with the task, the hub or the width.
    pub follow_ups: Values,
    /// A script that posts to the form's address gets the API's defaults, and not the form's.
    is_from_script: bool,
    /// The idempotency key, which only a submission from the page itself has.
    pub token: Option<Value>,
    pub was_refused: bool,
    pub starts_anyway: bool,
    pub oversized: Oversized,
    /// This says for which values the user has agreed to rent machines.
    pub billing_answer: Option<String>,
    pub preset_use: Option<(i64, PresetUse)>,
    pub preset_name: String,
    pub grid: String,
    pub job_file: String,
    pub dataset_info: String,
    pub sweeps_grid: bool,
    pub trial: Trial,
}

/// Leaves out the fields that are empty, and the empty inputs of a repeatable one.
fn without_blanks(values: Values) -> Values {
    let given = values.into_iter().filter_map(|(name, value)| {
        let value = match params::form_field(&name) {
            Some(field) if field.is_repeatable => field.read(&value).unwrap_or(value),
            _ => value,
        };
        (!plain(&value).trim().is_empty()).then_some((name, value))
    });
    given.collect()
}

impl FormState {
    pub fn with(own: Values) -> FormState {
        FormState { own: without_blanks(own), ..FormState::default() }
    }

    pub fn submitted(body: &[u8]) -> FormState {
        let mut values = form_values(body);
        let mut take = |name: &str| values.shift_remove(name).as_ref().map(plain);
        let token = take(TOKEN);
        let rents_for_grid = take(RENT_FOR_GRID);
        let oversized = take(OVERSIZED).unwrap_or_default();
        let [prompt, answer, replies] = ["prompt", "answer", "replies"].map(|name| {
            take(&format!("form_trial_{name}")).unwrap_or_default().replace("\r\n", "\n")
        });
        let [remedy, before] = [REMEDY, BEFORE]
            .map(|name| take(name).and_then(|json| serde_json::from_str::<Values>(&json).ok()));
        let mut state = FormState {
            is_from_script: token.is_none(),
            token: token.map(Value::from),
            was_refused: take(REFUSED).is_some(),
            starts_anyway: take(ANYWAY).is_some(),
            oversized: match oversized.split(' ').next() {
                Some("skip") => Oversized::Skip,
                Some("queue") => Oversized::Queue,
                _ => Oversized::Refuse,
            },
            sweeps_grid: take(SWEEPS).is_some()
                || rents_for_grid.is_some()
                || oversized.ends_with(" grid"),
            billing_answer: rents_for_grid.or(take(RENT)),
            preset_use: USE_PRESET
                .into_iter()
                .find_map(|(name, how)| Some((take(name)?.parse().ok()?, how))),
            preset_name: take(PRESET_NAME).unwrap_or_default(),
            grid: take(GRID).unwrap_or_default(),
            job_file: take(IMPORT).unwrap_or_default(),
            dataset_info: take(DATASET_INFO).unwrap_or_default(),
            trial: Trial { prompt, answer, replies },
            ..FormState::default()
        };
        let own = without_blanks(values);
        if let Some(before) = before {
            state.follow_ups = prefill::follow_ups(&own, &without_blanks(before));
        }
        let changes = state.follow_ups.clone().into_iter().chain(remedy.unwrap_or_default());
        state.own = without_blanks(own.into_iter().chain(changes).collect());
        state
    }

    /// Returns the hidden inputs in which another page carries what the form holds beside its job.
    pub fn carried(&self) -> Vec<(String, String)> {
        let Trial { prompt, answer, replies } = &self.trial;
        let token = self.token.as_ref().map(plain).unwrap_or_default();
        let mut before = self.own.clone();
        before.retain(|name, _| ["task", "hub", "quant_bits"].contains(&name.as_str()));
        let before = Value::from(before).to_string();
        let inputs = [
            (TOKEN, &token),
            (BEFORE, &before),
            (PRESET_NAME, &self.preset_name),
            (GRID, &self.grid),
            (IMPORT, &self.job_file),
            (DATASET_INFO, &self.dataset_info),
            ("form_trial_prompt", prompt),
            ("form_trial_answer", answer),
            ("form_trial_replies", replies),
        ];
        inputs.map(|(name, value)| (name.to_owned(), value.clone())).into()
    }

    /// Returns the values that are checked and submitted: the user's, without those of the fields that
    /// the page hides, and the form's own defaults.
    pub fn values(&self) -> Values {
        let complete =
            |own: &Values| if self.is_from_script { own.clone() } else { prefill::completed(own) };
        let job = prefill::resolve(&complete(&self.own)).values();
        // Only the check knows what a job inherits, so it alone can tell what has no effect there.
        let applies = |name: &str| {
            self.own.contains_key("init_from")
                || params::field(name).is_none_or(|field| field.applies(&job))
        };
        let mut shown = self.own.clone();
        shown.retain(|name, _| applies(name));
        let mut values = complete(&shown);
        values.retain(|name, _| applies(name));
        values
    }

    /// Returns the job as far as it is known without a check.
    pub fn job(&self) -> Params {
        prefill::resolve(&self.values())
    }

    /// Returns the fewest values that make this job from a script. An invalid one stays as it was typed.
    pub fn for_scripts(&self) -> Values {
        let values = self.values();
        let (job, diagnostics) = Request::new(values.clone()).resolve();
        let mut chosen = job.chosen();
        // Any value that is left out would be inherited, so exactly those that were given must stay.
        let inherits = job.tuning.init_from.is_some();
        chosen.retain(|name, _| !inherits || values.contains_key(name));
        for (name, value) in values {
            let is_needed = inherits || diagnostics.has_error(&name);
            if params::form_field(&name).is_some() && is_needed {
                chosen.entry(name).or_insert(value);
            }
        }
        chosen
    }

    /// Returns the values that a sweep's jobs share, and how the jobs vary.
    pub fn sweep(&self) -> (Values, Variation) {
        let axis = |line: &str| {
            let (name, values) = line.split_once(['=', '＝', ':', '：']).unwrap_or((line, ""));
            // The values of a parameter that is itself a list have semicolons between them.
            let is_list = params::named(name).is_some_and(|field| field.is_list);
            let values =
                values.split(if is_list { [';', '；'] } else { [',', '，'] }).map(str::trim);
            (
                name.trim().to_owned(),
                Vec::from_iter(values.filter(|value| !value.is_empty()).map(Value::from)),
            )
        };
        let mut grid = Values::new();
        for (name, values) in self.grid.lines().filter(|line| !line.trim().is_empty()).map(axis) {
            let earlier = grid.get(&name).and_then(Value::as_array).cloned().unwrap_or_default();
            grid.insert(name, [earlier, values].concat().into());
        }
        let mut shared = self.values();
        if self.sweeps_grid {
            return (shared, Variation::Grid(grid));
        }
        // The form fills in these two methods by itself, so they do not choose a ladder's formats.
        shared.retain(|name, value| {
            name != "quant_method"
                || self.own.contains_key(name)
                || (value != "bnb" && value != "hqq")
        });
        (shared, Variation::Ladder)
    }
}
