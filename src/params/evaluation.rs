//! The parameters of evaluation and of the samples that a run generates.

use super::{Objective, Task};

fn generates_samples(task: Task) -> bool {
    use Objective::*;
    match task.spec().objective {
        NextToken | Seq2seq => true,
        Dpo | Orpo | Reward | Classification | MultiLabel | Regression | TokenTags
        | AnswerSpans | Embedding | Detection | TableTargets => false,
    }
}

group! {
    Evaluation {
        #[schemars(range(min = 1, max = 65_536), extend("x-may-change-on-resume" = true))]
        valid_batch_size: Option<u32> = None,
        #[schemars(range(min = 1))]
        total_samples: u32 = 2000,
        #[schemars(range(max = 64), extend("x-may-change-on-resume" = true))]
        num_samples: u32 = 4,
        #[schemars(
            range(min = 1, max = 32_768),
            extend(
                "x-may-change-on-resume" = true,
                "x-when" = Task::when(generates_samples)
            )
        )]
        max_new_tokens: u32 = 64,
    }
}
