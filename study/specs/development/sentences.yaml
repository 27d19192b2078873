# UCI Sentiment Labelled Sentences (Kotzias et al., 2015), through a frozen text encoder.
dataset: ../../../data/sentences.csv
data: {domain_column: site, text_column: text}
model: {backbone: hf:sentence-transformers/all-MiniLM-L6-v2, frozen: true}
algorithms: [erm, casn, casn-no-m, logistic]
seeds: [20, 21, 22]
search: {trials: 1}
keep: none
