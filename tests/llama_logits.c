/* Writes llama.cpp's logits after each token as floats: llama_logits MODEL TOKEN... The cache is float32 too. */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    llama_backend_init();
    struct llama_model_params loading = llama_model_default_params();
    loading.n_gpu_layers = 0;
    struct llama_model *model = llama_model_load_from_file(words[1], loading);
    if (!model) return 1;
    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = 0;
    running.n_threads = running.n_threads_batch = 1;
    running.type_k = running.type_v = GGML_TYPE_F32;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, running);
    if (!context) return 1;
    for (int at = 2; at < count; at++) {
        llama_token token = atoi(words[at]);
        if (llama_decode(context, llama_batch_get_one(&token, 1))) return 1;
        fwrite(llama_get_logits_ith(context, -1), sizeof(float), llama_vocab_n_tokens(llama_model_get_vocab(model)), stdout);
    }
    return 0;
}
