//! Tries the form's rewards on replies that the user has typed, before any job runs.

use std::collections::HashMap;
use std::path::Path;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use nibble::data::tokenize::TokenizerGroup;
use nibble::data::{Chat, Role, Turn};
use nibble::model::BaseModel;
use nibble::msg;
use nibble::params::{Objective, Params, Request, Reward, Values};
use nibble::plan::preflight::CancelCheck;
use nibble::protocol::RewardedReply;
use nibble::rewards::{Completion, Retries, RewardFunctions};
use nibble::util::error::{AtField, Diagnostics, FieldError};
use nibble::util::i18n::{Message, excerpt};
use serde::{Deserialize, Serialize};

use super::state::Trial;
use super::{Feedback, FormState, render};
use crate::accounts::Principal;
use crate::checker::Operation;
use crate::queue::Purpose;
use crate::web::api::questions;
use crate::web::pages::PageContext;
use crate::web::pages::rewards::RewardTable;
use crate::web::{ApiError, App, Shared};

const MAX_REPLIES: usize = 16;
/// An error in any other field does not keep a reward from being tried.
const READ_FIELDS: [&str; 5] = ["task", "model", "reward", "reward_weights", "answer_pattern"];

/// Scores the replies. It needs the model's tokenizer, so it runs in a checker.
#[derive(Serialize, Deserialize)]
pub struct TryRewards {
    params: Params,
    trial: Trial,
    /// These are each reward model's scores by its path, since only a trainer can compute them.
    by_models: HashMap<String, Vec<f64>>,
}

impl Operation for TryRewards {
    type Output = Result<Vec<RewardedReply>, FieldError>;

    fn run(self, _: CancelCheck) -> Self::Output {
        let TryRewards { params, trial, by_models } = &self;
        let tokenizer =
            TokenizerGroup::new(&BaseModel::open(params)?, params)?.for_job()?.0.tokenizer;
        let chat = Chat::of_turns(vec![Turn::new(Role::User, &trial.prompt)]);
        let answer = Some(trial.answer.as_str()).filter(|answer| !answer.trim().is_empty());
        let score = || {
            let decode = |text: &str| {
                Completion::decode(&tokenizer, (&chat, answer), &tokenizer.ids(text)?, false)
            };
            let replies =
                trial.each_reply().into_iter().map(decode).collect::<Result<Vec<_>, _>>()?;
            let functions = RewardFunctions::new(params)?;
            let scores = functions.score(
                &replies,
                &|path, _| Ok(by_models[path].clone()),
                Retries::Never,
            )?;
            let rewarded = |(reply, scores): (Completion, Vec<f64>)| RewardedReply {
                text: reply.text,
                reward: functions.total(&scores),
                scores,
                is_cut: false,
            };
            Ok::<_, Message>(replies.into_iter().zip(scores).map(rewarded).collect())
        };
        score().at("reward")
    }
}

fn refusal(message: Message) -> ApiError {
    ApiError::invalid(vec![FieldError::new("reward", message)])
}

/// Asks the playground of the job whose folder is `path` for its score of each reply.
async fn by_model(
    app: &App,
    user: &Principal,
    path: &str,
    trial: &Trial,
) -> Result<Vec<f64>, ApiError> {
    let id = Path::new(path).file_name().and_then(|name| name.to_str()?.parse().ok());
    let id = id.filter(|&id| *app.queue.folder(id).path() == *path);
    let job = app
        .queue
        .job(id.ok_or_else(|| refusal(msg!("trial-needs-job", value = excerpt(path))))?)
        .await?;
    if job.params.job.task.spec().objective != Objective::Reward {
        return Err(refusal(msg!("reward-not-a-model", path = path)));
    }
    let mut scores = Vec::new();
    for reply in trial.each_reply() {
        let texts = [("prompt", trial.prompt.as_str()), ("reply", reply)];
        let values = Values::from_iter(texts.map(|(name, text)| (name.to_owned(), text.into())));
        let result = questions::ask(app, user, &job, None, &values).await?.result().await?;
        scores.push(
            result["rewards"][0]
                .as_f64()
                .ok_or_else(|| refusal(msg!("reward-not-finite", path = path)))?,
        );
    }
    Ok(scores)
}

async fn try_rewards(
    app: &App,
    user: &Principal,
    request: Request,
    trial: &Trial,
) -> Result<(Params, Vec<RewardedReply>), ApiError> {
    let (params, Diagnostics { mut errors, .. }) = request.resolve();
    errors.retain(|error| READ_FIELDS.contains(&&*error.field));
    let mut diagnostics = Diagnostics { errors, warnings: Vec::new() };
    app.queue.admit_endpoints(&params, &mut diagnostics).await?;
    if !params.job.task.samples_replies() || !(1..=MAX_REPLIES).contains(&trial.each_reply().len())
    {
        diagnostics.error("reward", msg!("trial-needs-replies", limit = MAX_REPLIES));
    } else if params.rewards_exact_match() && trial.answer.trim().is_empty() {
        diagnostics.error("reward", msg!("trial-needs-answer"));
    }
    if !diagnostics.errors.is_empty() {
        return Err(ApiError::invalid(diagnostics.errors));
    }
    let mut by_models = HashMap::new();
    for reward in params.rewards() {
        if let Reward::Model(path) = reward {
            by_models.insert(path.clone(), by_model(app, user, &path, trial).await?);
        }
    }
    let operation = TryRewards { params: params.clone(), trial: trial.clone(), by_models };
    let replies = app.queue.read(user, Purpose::Preview, operation).await?;
    Ok((params, replies.map_err(|error| ApiError::invalid(vec![error]))?))
}

pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    user: Principal,
    body: Bytes,
) -> Response {
    let filled = FormState::submitted(&body);
    let tried = match try_rewards(&app, &user, app.queue.request(filled.values()), &filled.trial)
        .await
    {
        Ok((params, replies)) => Ok(RewardTable::new(&params, replies, page.lang)),
        Err(ApiError { errors, message, .. }) => {
            Err(errors.into_iter().next().map_or(message, |error| error.message).render(page.lang))
        }
    };
    render(&app, &page, &filled, Feedback { tried: Some(tried), ..Feedback::default() }).await
}
