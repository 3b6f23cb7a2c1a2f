"""The words that the dialogues are made from."""

GREETING_REPLY = "Hello! What is your name?"
NAME_REPLY = "Nice to meet you, {}."
RECALL_REPLY = "Your name is {}."
UNKNOWN_REPLY = "You have not told me your name."
OTHER_REPLY = "I am only a demonstration."


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split("|")]


# A wording that stands twice in a list is drawn twice as often.
HELLOS = _items("""Hi | Hi | Hello | Hello | Hey | Hi there | Hello there | Hey there | Howdy | Hiya
    | Good morning | Good afternoon | Good evening | Greetings | Yo | Hallo | Hola | Heya""")
AFTER_HELLO = _items("""how are you | how are you doing | how's it going | what's up | friend
    | RWKV | world | again | everyone | nice to meet you | anyone there | how are you today""")

INTRODUCTIONS = _items("""My name is {} | My name is {} | My name is {} | My name is {}
    | My name's {} | My name's {} | I'm {} | I'm {} | I am {} | I am {} | Call me {} | Call me {}
    | You can call me {} | Please call me {} | Just call me {} | I'm called {} | I am called {}
    | The name is {} | The name's {} | Name's {} | People call me {} | They call me {} | I go by {}
    | My friends call me {} | My first name is {} | Remember that my name is {} | {} is my name
    | My name is actually {} | My name is now {} | My new name is {} | Change my name to {}""")
LEAD_INS = _items("""Actually | No | Sorry | Well | OK | Okay | Oh | By the way | Wait | So | Sure
    | Yes | Nice to meet you | Thanks | Remember this | Just kidding""")
AFTER_NAME = _items(""". Nice to meet you | , nice to meet you | . How are you | , what's yours
    | . What is your name | . Please remember it | , remember that | . Who are you | , and you
    | , by the way | . Remember my name | . What is my name""")

QUESTIONS = _items("""What is my name | What is my name | What is my name | What's my name
    | What's my name | Who am I | Who am I | Do you remember my name | Do you know my name
    | Do you remember who I am | Do you know who I am | Can you tell me my name | Tell me my name
    | Say my name | What am I called | What was my name | What is my name again | My name
    | What's my name again | What did I say my name was | Can you remember my name | Remember me
    | Do you still remember my name | Do you know what my name is | Remind me of my name
    | What do you call me | Do you remember me | Repeat my name | What is my name now
    | Please tell me my name | Tell me what my name is | Can you recall my name | Who I am""")
BEFORE_QUESTION = _items("So | And | Now | OK | Okay | Hey | Hi | Hello | Well | Thanks | Quick")

SMALL_TALK = _items("""What is your name | What's your name | Who are you | What are you | Why
    | Tell me your name | What can you do | Tell me a joke | Thanks | Thank you | OK | Yes | No
    | Bye | Goodbye | Help | Test | What | Cool | Nice | Really | Wow | Continue | Sure | Hmm
    | How are you | What time is it | What is the weather like | Nice to meet you too | Lol
    | What is 2 + 2 | Where am I | How old am I | What is my age | Do you remember | Help me
    | Tell me a story | Write a poem | How does this work | Who made you | What is RWKV""")
# What follows "I am" without being a name.
STATES = _items("""fine | good | well | tired | happy | sad | hungry | bored | sorry | here | back
    | ok | okay | great | busy | confused | curious | done | ready | sure | lost | new | late | sick
    | cold | excited | angry | leaving | kidding | testing | learning | human | not sure""")
# Starts of other messages, many of them close to an introduction or a question. Each {} is
# filled with ordinary words and each {name} with a name.
OPENINGS = _items("""What is {} | What is the {} | What's the {} | What is my {} | What's my {}
    | What is a {} | Who is {name} | Who was {name} | Who {} | Do you know {} | Do you remember {}
    | Do you like {} | Can you {} | Can you tell me {} | Tell me {} | Tell me about {name} | I {}
    | How do I {} | How {} | Why is {} | Where is {name} | When {} | Write a {} | Explain {}
    | Please {} | I like {} | I have a {} | I live in {name} | I think {} | I want to {} | The {}
    | I'm a {} | I am a {} | I'm not {} | I am not {} | I'm going to {} | I am going to {} | It {}
    | I'm from {name} | I am from {name} | I'm in {} | I am in {} | I'm very {} | I am so {}
    | I'm looking for {} | I am trying to {} | I'm just {} | I am doing {} | I'm feeling {}
    | My {word} is {} | My {word} is {name} | My favourite {word} is {} | This is {} | It is {}
    | His name is {name} | Her name is {name} | Your name is {name} | My {word}'s name is {name}
    | What is the name of {} | What is the capital of {name} | Name a {} | {name} is {} | Say {}""")
SYSTEM_OPENINGS = _items("""You are a helpful assistant. | You are a friendly chatbot. | Be brief.
    | You are {name}, an assistant. | Answer in one sentence. | You are a pirate. | Be polite.""")

WORDS = """the the the the a a a of of to to and and in in is is it that you for on with as are was
    be at this have from or by not but what all we when your can there use an each which she he do
    how their if will up other about out many then them these so some her would make like him into
    time has look two more write go see number no way could people my me than first water been call
    who its now find long down day did get come made may part over new sound take only little work
    know place year live back give most very after thing our just good sentence man think say great
    where help through much before line right too mean old any same tell follow came want show also
    around form three small set put end does another well large must big even such because turn here
    why ask went read need land different home move try kind hand picture again change off play air
    away animal house point page letter mother answer found study still learn should world high
    every near add food between own below country plant last school father keep tree never start
    city earth eye light thought head under story saw left few while along might close something
    next hard open example begin life always those both paper together got group often run important
    until children side car night walk white sea grow river four state once book hear stop without
    second later idea enough eat face watch far almost let above sometimes mountain young talk soon
    list song family weather today tomorrow rain coffee music computer python code function program
    language model question favourite colour dog cat friend sister brother job age address phone
    game pizza recipe history science poem joke capital translate summarize email meaning quantum
    zebra quick jump lazy 1 2 7 10 42 100 2024 3.14 don't it's that's""".split()  # noqa: SIM905

NAMES = """Aaron Abdul Adam Ahmed Aisha Alan Albert Alex Alexander Alexandra Ali Amanda Amir Amy Ana
    Andrea Andrew Angela Anne Anthony Arjun Ashley Ben Benjamin Beth Bill Brian Bruno Carl Carlos
    Caroline Catherine Chen Chloe Chris Christina Claire Daniel Dave Deborah Dennis Diana Diego Ed
    Edward Elena Emily Eric Ethan Eva Fatima Felix Fiona Francesca Frank Gabriel George Giovanni
    Greg Hans Harry Hassan Helen Henry Hugo Ian Igor Isaac Ivan Jack Jacob Jane Jason Jeff Jennifer
    Jessica Jim Jo Joe Jonathan Joseph Juan Julia Karen Kate Ken Kevin Kim Lars Laura Lee Leo Lily
    Linda Lisa Lucas Lucy Luis Margaret Mark Martin Mary Matthew Max Maya Mei Michelle Mike Mohammed
    Nadia Natalie Nick Nina Noah Oliver Oscar Pablo Patrick Paul Pedro Peter Philip Pierre Rachel
    Rahul Ravi Rebecca Richard Robert Rosa Ryan Sally Samantha Samuel Scott Sean Sebastian Simon
    Sofia Stephanie Steve Susan Thomas Tim Tina Tony Vera Victor Vladimir Walter Wang Wendy William
    Xin Yan Yusuf Zach Zara""".split()  # noqa: SIM905

# Kept out of training, for measuring.
UNSEEN_NAMES = """Abigail Ada Akira Alice Amara Anastasia Anna Annabelle Barbara Bartholomew
    Beatrice Bo Bob Camille Charlie Charlotte Chidi Christopher David Dmitri Eleanor Elizabeth
    Emma Esther Eve Farah Freya Giuseppe Grace Guillermo Gwen Hannah Hiroshi Ingrid Isabella
    Jacqueline James Jamal John Jorge Kenji Khalid Konstantin Kwame Layla Li Liam Lillian Maria
    Marta Maximilian Mia Michael Miguel Naomi Ngozi Nikolai Olga Olivia Omar Otto Penelope Priya
    Quentin Quinn Rafael Raj Sam Sarah Siobhan Sophie Sven Tariq Theodore Tom Uma Ursula Valentina
    Wei Wolfgang Xavier Ximena Yuki Yvonne Zainab Zoe""".split()  # noqa: SIM905

CHINESE = "的一是不了人我在有他这中大来上国个到说们为子和你地出道也时年好吗什么天气今很请问谢写首诗"
OTHER_LETTERS = "éèàüöäñçßøабвгдеиклмнопрстあいうえおかのはです😀👍🎉…"
