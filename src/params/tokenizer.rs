//! The parameters that choose the tokenizer and how it runs.

use super::Task;

choice!(TokenizerMode { Auto = "auto" });

group! {
    Tokenizer {
        // The tokenizer may change, since a resumed run compares the tokens that it makes.
        #[schemars(
            length(max = 4096),
            extend(
                "x-may-change-on-resume" = true,
                "x-when" = Task::when(Task::reads_tokens)
            )
        )]
        tokenizer: Option<String> = None,
        #[schemars(
            length(max = 200),
            extend(
                "x-may-change-on-resume" = true,
                "x-when" = Task::when(Task::reads_tokens)
            )
        )]
        tokenizer_revision: Option<String> = None,
        #[schemars(
            range(max = 64),
            extend(
                "x-may-change-on-resume" = true,
                "x-when" = Task::when(Task::reads_tokens)
            )
        )]
        tokenizer_pool_size: u32 = 0,
        #[schemars(
            range(min = 1),
            extend(
                "x-may-change-on-resume" = true,
                "x-when" = Task::when(Task::reads_tokens)
            )
        )]
        max_input_length: Option<u32> = None,
        #[schemars(extend("x-scripts-only" = true, "x-refused" = {"slow": "no-remote-python"}))]
        tokenizer_mode: TokenizerMode = TokenizerMode::Auto,
        #[schemars(
            extend(
                "enum" = [false],
                "x-scripts-only" = true,
                "x-refused" = {"true": "no-remote-python"}
            )
        )]
        trust_remote_code: bool = false,
    }
}
