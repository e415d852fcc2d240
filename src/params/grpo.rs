//! The parameters of group relative policy optimization (GRPO): its rewards, its sampling and its loss.

use serde_json::{Value, json};

use super::{Objective, Params, Reward, RewardList, Task, entries};
use crate::msg;
use crate::util::error::{AtField, Diagnostics};
use crate::util::i18n::{Message, excerpt};

choice!(GrpoLoss { Dapo = "dapo", DrGrpo = "dr_grpo", Gspo = "gspo", Grpo = "grpo" });

const MAX_ITERATIONS: u32 = 8;

fn when_grpo() -> Value {
    Task::when(Task::samples_replies)
}

/// Builds the `x-when` of a clipping range. In the first update on a batch, every ratio is 1.
fn when_off_policy() -> Value {
    let mut condition = when_grpo();
    condition["grpo_iterations"] = json!(Vec::from_iter(2..=MAX_ITERATIONS));
    condition
}

group! {
    Grpo {
        #[schemars(
            with = "String",
            length(max = 4096),
            extend("x-repeatable" = true, "x-when" = when_grpo())
        )]
        reward: RewardList = RewardList(vec!["exact_match".to_owned()]),
        #[schemars(length(max = 1000), extend("x-list" = true, "x-when" = when_grpo()))]
        reward_weights: Option<String> = None,
        #[schemars(range(min = 2, max = 256), extend("x-when" = when_grpo()))]
        num_generations: u32 = 8,
        #[schemars(range(min = 0), extend("x-when" = when_grpo()))]
        grpo_beta: f64 = 0.0,
        #[schemars(range(max = 10), extend("exclusiveMinimum" = 0, "x-when" = when_grpo()))]
        grpo_temperature: f64 = 1.0,
        #[schemars(extend("x-when" = when_grpo()))]
        grpo_loss: GrpoLoss = GrpoLoss::Dapo,
        #[schemars(range(min = 1, max = MAX_ITERATIONS), extend("x-when" = when_grpo()))]
        grpo_iterations: u32 = 1,
        #[schemars(extend("exclusiveMinimum" = 0, "exclusiveMaximum" = 1, "x-when" = when_off_policy()))]
        grpo_epsilon: f64 = 0.2,
        #[schemars(extend("exclusiveMinimum" = 0, "x-when" = when_off_policy()))]
        grpo_epsilon_high: Option<f64> = None,
        #[schemars(
            range(min = 1, max = 600),
            extend("x-may-change-on-resume" = true, "x-when" = when_grpo())
        )]
        reward_timeout: u32 = 60,
    }
}

impl Grpo {
    /// Returns the weight of each reward.
    pub fn weights(&self) -> Result<Vec<f64>, Message> {
        let count = self.reward.0.len();
        let Some(typed) = &self.reward_weights else { return Ok(vec![1.0; count]) };
        let read = |entry: &str| {
            let number = super::parse_number::<f64>(entry).filter(|number| number.is_finite());
            number.ok_or_else(|| msg!("value-not-number", value = excerpt(entry)))
        };
        let weights = entries(typed).map(read).collect::<Result<Vec<_>, _>>()?;
        match weights.len() {
            given if given == count => Ok(weights),
            given => Err(msg!("reward-weights-differ", weights = given, rewards = count)),
        }
    }
}

impl Params {
    /// Returns the job's valid rewards. Only GRPO has any.
    pub fn rewards(&self) -> Vec<Reward> {
        let typed = self.grpo.reward.0.iter().filter(|_| self.job.task.samples_replies());
        typed.filter_map(|typed| Reward::parse(typed).ok()).collect()
    }

    /// Returns the name of each reward's own metric, such as `reward_json` or `reward_regex_2`. A single
    /// reward has none, since it is `reward` itself.
    pub fn reward_metrics(&self) -> Vec<String> {
        let kinds = Vec::from_iter(self.rewards().iter().map(Reward::kind));
        let name = |(at, kind): (usize, &&str)| match kinds[..at]
            .iter()
            .filter(|other| *other == kind)
            .count()
        {
            0 => format!("reward_{kind}"),
            earlier => format!("reward_{kind}_{}", earlier + 1),
        };
        kinds.iter().enumerate().filter(|_| kinds.len() > 1).map(name).collect()
    }

    pub fn rewards_exact_match(&self) -> bool {
        self.rewards().iter().any(|reward| matches!(reward, Reward::ExactMatch))
    }

    /// Returns the number of consecutive steps that train on the same rows.
    pub fn steps_per_batch(&self) -> u64 {
        if self.job.task.samples_replies() { self.grpo.grpo_iterations.into() } else { 1 }
    }

    /// Whether GRPO keeps a copy of the trainable weights as its reference. A new adapter is switched
    /// off instead, and a copy of a whole model is kept only if the loss needs it.
    pub fn copies_reference(&self) -> bool {
        let is_worth_it = match self.tuning.changes_base() {
            true => self.grpo.grpo_beta > 0.0,
            false => self.tuning.init_from.is_some(),
        };
        self.job.task.spec().objective == Objective::Grpo && is_worth_it
    }
}

pub(super) fn check(params: &Params, diagnostics: &mut Diagnostics) {
    if !params.job.task.samples_replies() {
        return;
    }
    if params.grpo.reward.0.is_empty() {
        diagnostics.error("reward", msg!("param-required", name = "reward"));
    }
    for typed in &params.grpo.reward.0 {
        // Almost any text could be a reward model's path, so only a job's number counts as one.
        let ends_with_reward =
            typed.rsplit_once(',').is_some_and(|(_, last)| match Reward::parse(last.trim()) {
                Ok(Reward::Model(name)) => {
                    name.strip_prefix('#').is_some_and(|id| id.parse::<u64>().is_ok())
                }
                other => other.is_ok(),
            });
        let parsed = diagnostics.keep(Reward::parse(typed).at("reward"));
        if ends_with_reward && matches!(parsed, Some(Reward::Pattern(_) | Reward::Endpoint(_))) {
            diagnostics.warn("reward", msg!("reward-has-comma", value = excerpt(typed)));
        }
    }
    diagnostics.keep(params.grpo.weights().at("reward_weights"));
}
