web: wavegate serve
