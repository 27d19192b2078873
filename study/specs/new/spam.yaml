# UCI YouTube Spam Collection (Alberto, Lochter and Almeida, 2015): a folder with a file for each video.
dataset: ../../../data/spam
data: {label_column: CLASS, text_column: CONTENT, group_column: AUTHOR}
model: {backbone: hf:sentence-transformers/all-MiniLM-L6-v2, frozen: true}
algorithms: [erm, casn, casn-no-m, majority, logistic, boosting, tfidf]
seeds: [20, 21, 22, 23, 24]
keep: none
